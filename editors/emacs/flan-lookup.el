;;; flan-lookup.el --- What a live Flan program knows of its names  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; Completion, ElDoc and Xref, answered by the daemon.  Only Xref, which
;; the user asks for, will open a connection.

;;; Code:

(require 'eldoc)
(require 'xref)
(require 'flan-connection)
(require 'flan-syntax)

(defun flan-lookup-setup ()
  "Turn on completion, ElDoc and Xref in this buffer."
  (add-hook 'completion-at-point-functions #'flan-lookup-completion-at-point nil t)
  (add-hook 'eldoc-documentation-functions #'flan-lookup-eldoc nil t)
  (add-hook 'xref-backend-functions #'flan-lookup-xref-backend nil t))

(defun flan-lookup--request (name)
  "Return a request for what NAME means in this buffer's file."
  (list :op "lookup" :sym name :file buffer-file-name))

(defun flan-lookup--ask (connection name)
  "Ask CONNECTION about NAME, and wait for the reply."
  (or (flan-connection-wait connection (flan-lookup--request name))
      (user-error "The daemon is busy")))

;;;; Completion

(defun flan-lookup--candidates (connection prefix)
  "Ask CONNECTION for the names with PREFIX.  Each has its kind as a property."
  (mapcar (lambda (found)
            (propertize (plist-get found :candidate) 'flan-kind (plist-get found :type)))
          (plist-get (flan-connection-wait
                      connection (list :op "completions" :prefix prefix :file buffer-file-name))
                     :completions)))

(defun flan-lookup-completion-at-point ()
  "Complete the name at point from the live program's."
  (when-let ((connection (flan-connection-current))
             ((not (nth 8 (syntax-ppss)))))
    (let ((bounds (or (bounds-of-thing-at-point 'symbol) (cons (point) (point)))))
      (list (car bounds) (cdr bounds)
            (completion-table-dynamic (apply-partially #'flan-lookup--candidates connection) t)
            :annotation-function
            (lambda (name) (concat " " (get-text-property 0 'flan-kind name)))))))

;;;; ElDoc

(defun flan-lookup--call ()
  "Return the head of the list around point and the argument's index, or nil."
  (when-let ((open (nth 1 (syntax-ppss)))
             ((eq (char-after open) ?\()))
    (let ((here (or (nth 8 (syntax-ppss)) (point)))
          (index -1))
      (save-excursion
        (goto-char (1+ open))
        (when-let ((head (flan-syntax-name-at-point)))
          (ignore-error scan-error
            (while (< (progn (forward-sexp) (point)) here)
              (setq index (1+ index))))
          (list head index))))))

(defun flan-lookup--signature (info index)
  "Return the signature in INFO, with the parameter at INDEX highlighted."
  (with-temp-buffer
    (flan-syntax-setup)
    (save-excursion (insert (plist-get info :arglists-str)))
    (when (and index (>= index 0) (eq (char-after) ?\[))
      (forward-char)
      (let ((width (if (equal (plist-get info :type) "macro") 1 2)))
        (ignore-error scan-error
          ;; Whatever follows `&' takes all the remaining arguments.
          (while (and (> index 0) (not (looking-at-p " ?& ")))
            (forward-sexp width)
            (setq index (1- index)))
          (skip-chars-forward " &")
          (put-text-property (point) (scan-sexps (point) width)
                             'face 'eldoc-highlight-function-argument))))
    (buffer-string)))

(defun flan-lookup--document (connection questions callback)
  "Give ElDoc's CALLBACK the first answer that CONNECTION has to QUESTIONS.
Each is a request, then the index of the argument to highlight."
  (pcase questions
    ('nil (funcall callback nil))
    (`((,request ,index) . ,others)
     (flan-connection-ask
      connection request
      (lambda (reply)
        (if-let ((info (plist-get reply :info)))
            (funcall callback
                     (string-join (delq nil (list (flan-lookup--signature info index)
                                                  (plist-get info :doc)))
                                  "  ")
                     :thing (plist-get request :sym) :face 'font-lock-function-name-face)
          (flan-lookup--document connection others callback)))))))

(defun flan-lookup-eldoc (callback &rest _ignored)
  "Describe the name at point to CALLBACK, or else the call around point."
  (when-let ((connection (flan-connection-current))
             (questions (cl-loop for (name index) in (list (list (flan-syntax-name-at-point))
                                                           (flan-lookup--call))
                                 when name collect (list (flan-lookup--request name) index))))
    (flan-lookup--document connection questions callback)
    t))

(defun flan-doc (name)
  "Show the entry of NAME, which may be built in.
The default is the name at point."
  (interactive
   (let ((default (flan-syntax-name-at-point)))
     (list (completing-read (format-prompt "Describe" default)
                            (xref-backend-identifier-completion-table 'flan)
                            nil nil nil nil default))))
  (let* ((reply (flan-lookup--ask (flan-connection-ensure) name))
         (info (plist-get reply :info))
         (hint (plist-get reply :hint)))
    (unless info
      (user-error "Nothing is named `%s'%s" name (if hint (concat ": " hint) "")))
    (with-help-window "*flan doc*"
      (princ (format "%s: %s\n%s\n\n%s\n" name (plist-get info :type)
                     (plist-get info :arglists-str) (or (plist-get info :doc) ""))))))

;;;; Xref

(defun flan-lookup-xref-backend ()
  "Return the name of Flan's Xref backend."
  'flan)

(cl-defmethod xref-backend-identifier-at-point ((_backend (eql flan)))
  "Return the name at point."
  (thing-at-point 'symbol t))

(cl-defmethod xref-backend-identifier-completion-table ((_backend (eql flan)))
  "Return a table of the live program's names."
  (completion-table-dynamic
   (apply-partially #'flan-lookup--candidates (flan-connection-ensure)) t))

(cl-defmethod xref-backend-definitions ((_backend (eql flan)) name)
  "Return where the live program's NAME is defined."
  (when-let ((connection (flan-connection-ensure))
             (info (plist-get (flan-lookup--ask connection name) :info)))
    (let ((file (or (flan-connection-file connection info)
                    (user-error "`%s' is a %s that is in no file" name (plist-get info :type)))))
      (list (xref-make name (xref-make-file-location
                             file (plist-get info :line) (1- (plist-get info :column))))))))

(provide 'flan-lookup)
;;; flan-lookup.el ends here
