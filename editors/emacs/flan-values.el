;;; flan-values.el --- Looking at the values of a live Flan program  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; The inspector goes into a value part by part.  Traced calls are printed in
;; the REPL, and watched expressions have a buffer with a line for each.

;;; Code:

(require 'compile)
(require 'flan-connection)
(require 'flan-eval)
(require 'flan-repl)

(defun flan-values--ask (request action)
  "Send REQUEST, and call ACTION with the connection and the reply unless it fails."
  (let ((connection (flan-connection-ensure))
        (merged nil)
        (failure nil))
    (flan-connection-send
     connection request
     (lambda (message)
       (if (seq-intersection (plist-get message :status) '("error" "eval-error" "interrupted"))
           (setq failure (or (plist-get message :err) "Interrupted"))
         (flan-repl-relay connection message))
       (setq merged (append message merged))
       (when (flan-connection-status-p message "done")
         (if failure
             (message "%s" (car (split-string failure "\n")))
           (funcall action connection merged)))))))

(defun flan-values--read (prompt)
  "Read code after PROMPT.  The region, or the name at point, is the default."
  (let ((default (if (use-region-p)
                     (buffer-substring-no-properties (region-beginning) (region-end))
                   (thing-at-point 'symbol t))))
    (read-string (format-prompt prompt default) nil nil default)))

(defun flan-type-of (code &optional frame)
  "Show the type of CODE, without evaluating it.  It can use the locals of FRAME."
  (interactive (list (flan-values--read "Type of")))
  (flan-values--ask (list :op "type-of" :code code :frame frame :file buffer-file-name)
                    (lambda (_ reply) (message "%s" (plist-get reply :type)))))

;;;; The inspector

(defvar-local flan-inspect--subject nil
  "The keys that say what is inspected: its code, frame and file.")

(defvar-local flan-inspect--path nil
  "The steps from that value to the part that is shown.")

(defvar flan-inspect-mode-map
  (let ((map (make-sparse-keymap)))
    (define-key map "n" #'forward-button)
    (define-key map "p" #'backward-button)
    (define-key map "l" #'flan-inspect-back)
    map)
  "The keys of `flan-inspect-mode'.")

(define-derived-mode flan-inspect-mode special-mode "Flan-Inspect"
  "Go into a value of a live Flan program.

\\{flan-inspect-mode-map}"
  (setq-local revert-buffer-function (lambda (&rest _) (flan-inspect--go flan-inspect--path))
              truncate-lines t))

(defun flan-inspect--insert-parts (reply)
  "Insert a line for each part in REPLY, and a button for those that follow."
  (dolist (part (plist-get reply :parts))
    (insert-text-button (concat "  " (plist-get part :step))
                        'face 'font-lock-variable-name-face 'follow-link t
                        'action #'flan-inspect--go
                        'button-data (append flan-inspect--path (list (plist-get part :step))))
    (insert " " (propertize (plist-get part :type) 'face 'font-lock-type-face)
            " = " (plist-get part :value) "\n"))
  (let ((end (+ (plist-get reply :start) (length (plist-get reply :parts)))))
    (when (< end (plist-get reply :count))
      (insert-text-button (format "  and %d more" (- (plist-get reply :count) end))
                          'follow-link t 'action #'flan-inspect--more 'button-data end))))

(defun flan-inspect--show (subject path start)
  "Show the parts, from START on, of what PATH leads to in SUBJECT."
  (flan-values--ask
   `(:op "inspect" :path ,(string-join path " ") :start ,start ,@subject)
   (lambda (connection reply)
     (pop-to-buffer (flan-connection-buffer connection "inspect" #'flan-inspect-mode))
     (setq flan-inspect--subject subject
           flan-inspect--path path)
     (let ((inhibit-read-only t))
       (if (> start 0)
           (progn (goto-char (point-max))
                  (delete-region (line-beginning-position) (point)))
         (erase-buffer)
         (insert (propertize (string-join (cons (plist-get subject :code) path) " > ") 'face 'bold)
                 "\n" (propertize (plist-get reply :type) 'face 'font-lock-type-face)
                 " = " (plist-get reply :summary) "\n\n"))
       (save-excursion (flan-inspect--insert-parts reply))))))

(defun flan-inspect--go (path)
  "Show what PATH leads to in the value that is inspected."
  (flan-inspect--show flan-inspect--subject path 0))

(defun flan-inspect--more (start)
  "List the parts from START on as well."
  (flan-inspect--show flan-inspect--subject flan-inspect--path start))

(defun flan-inspect-back ()
  "Go back to the value that this one is a part of."
  (interactive)
  (unless flan-inspect--path
    (user-error "This is the whole value"))
  (flan-inspect--go (butlast flan-inspect--path)))

(defun flan-inspect (code &optional frame)
  "List the parts of the value of CODE, which can use the locals of FRAME."
  (interactive (list (flan-values--read "Inspect")))
  (flan-inspect--show (list :code code :frame frame :file buffer-file-name) nil 0))

;;;; Tracing

(defun flan-values--trace (op names)
  "Send OP for the functions NAMES, and say which are then traced."
  (flan-values--ask (list :op op :names names :file buffer-file-name)
                    (lambda (_ reply)
                      (if-let ((traced (plist-get reply :traced)))
                          (message "Traced: %s" (string-join traced " "))
                        (message "Nothing is traced")))))

(defun flan-trace (names)
  "Show in the REPL each call of the functions NAMES, and its result."
  (interactive (list (flan-values--read "Trace")))
  (flan-values--trace "trace" names))

(defun flan-untrace (names)
  "Stop tracing the functions NAMES, or all if that is empty."
  (interactive "sStop tracing (default all): ")
  (flan-values--trace "untrace" names))

;;;; Watching

(defvar flan-watch-mode-map
  (let ((map (make-sparse-keymap)))
    (define-key map "w" #'flan-watch)
    (define-key map "d" #'flan-unwatch)
    map)
  "The keys of `flan-watch-mode'.")

(define-derived-mode flan-watch-mode special-mode "Flan-Watch"
  "Show the values that expressions have in a live Flan program.

\\{flan-watch-mode-map}"
  (setq-local truncate-lines t)
  (add-hook 'kill-buffer-hook #'flan-watch--end-all nil t))

(defvar flan-watch--ended nil
  "Each connection and number of a watch whose news is no longer wanted.")

(defun flan-watch--end (number)
  "End the watch with NUMBER."
  (push (cons flan-connection-chosen number) flan-watch--ended)
  (when (flan-connection-live-p flan-connection-chosen)
    (flan-connection-send flan-connection-chosen (list :op "unwatch" :watch number) #'ignore)))

(defun flan-watch--end-all ()
  "End the watch of each line of this buffer."
  (goto-char (point-min))
  (while (not (eobp))
    (flan-watch--end (get-text-property (point) 'flan-watch))
    (forward-line)))

(defun flan-watch--delete-line (number)
  "Delete the line of the watch with NUMBER, and move to where it belongs."
  (goto-char (or (text-property-any (point-min) (point-max) 'flan-watch number) (point-max)))
  (delete-region (point) (line-beginning-position 2)))

(defun flan-watch--show (connection message)
  "Show the new value that MESSAGE, which came on CONNECTION, has for a watch."
  (with-current-buffer (flan-connection-buffer connection "watch" #'flan-watch-mode)
    (let ((inhibit-read-only t)
          (line (line-number-at-pos))
          (number (plist-get message :watch))
          (text (concat (propertize (plist-get message :code) 'face 'bold) " => "
                        (or (plist-get message :result)
                            (propertize (plist-get message :condition) 'face 'error)))))
      (flan-watch--delete-line number)
      (insert (propertize (concat (string-replace "\n" " " text) "\n") 'flan-watch number))
      (goto-char (point-min))
      (forward-line (1- line)))))

(defun flan-watch (code)
  "Keep showing the value that CODE has at each frame boundary."
  (interactive (list (flan-values--read "Watch")))
  (flan-values--ask
   (list :op "watch" :code code :file buffer-file-name)
   (lambda (connection _)
     (display-buffer (flan-connection-buffer connection "watch" #'flan-watch-mode)))))

(defun flan-unwatch ()
  "End the watch on this line."
  (interactive)
  (let ((number (or (get-text-property (point) 'flan-watch)
                    (user-error "There is no watch on this line")))
        (inhibit-read-only t))
    (flan-watch--end number)
    (flan-watch--delete-line number)))

(defun flan-values--follow (connection message)
  "Show MESSAGE, which came unasked on CONNECTION, if it is about a value."
  (cond ((flan-connection-status-p message "traced")
         (flan-repl-relay connection message))
        ((and (flan-connection-status-p message "watched")
              (not (seq-find (lambda (ended)
                               (and (eq (car ended) connection)
                                    (eql (cdr ended) (plist-get message :watch))))
                             flan-watch--ended)))
         (flan-watch--show connection message))))

(add-hook 'flan-connection-news-functions #'flan-values--follow)

;;;; Tests

(defun flan-values--test-at-point ()
  "Return the name and the bounds of the `deftest' at point, or nil."
  (when-let ((bounds (ignore-errors (flan-syntax-top-level-form))))
    (save-excursion
      (goto-char (car bounds))
      (when (looking-at "(deftest[ \t\n]+\\(\\(?:\\sw\\|\\s_\\)+\\)")
        (cons (match-string-no-properties 1) bounds)))))

(defun flan-values--run-tests (keys)
  "Run each test that the request's KEYS choose, and list the results."
  (let* ((connection (flan-connection-ensure))
         (buffer (flan-connection-buffer connection "tests" #'compilation-mode)))
    (with-current-buffer buffer
      (let ((inhibit-read-only t))
        (erase-buffer))
      (setq-local compilation-error-regexp-alist
                  '(("--> \\(.+\\):\\([0-9]+\\):\\([0-9]+\\)$" 1 2 3)
                    ("allocated at \\(.+\\):\\([0-9]+\\):\\([0-9]+\\)$" 1 2 3 1))))
    (flan-connection-send
     connection `(:op "test" ,@keys)
     (lambda (message)
       (when (buffer-live-p buffer)
         (with-current-buffer buffer
           (let ((inhibit-read-only t))
             (save-excursion
               (goto-char (point-max))
               (insert (concat (plist-get message :out) (plist-get message :err))))))
         (when (flan-connection-status-p message "done")
           (unless (and (eql (plist-get message :failed) 0) (eql (plist-get message :leaked) 0))
             (display-buffer buffer))
           (when-let ((passed (plist-get message :passed)))
             (message "%d passed, %d failed" passed (plist-get message :failed)))))))))

(defun flan-run-tests (&optional all)
  "Send the `deftest' at point and run it, or else each test of this file.
With prefix argument ALL, run all of the program's."
  (interactive "P")
  (pcase (and (not all) (flan-values--test-at-point))
    (`(,name . ,bounds)
     (let ((source (current-buffer)))
       (flan-eval-request
        `(:op "eval" ,@(flan-eval-code bounds)) nil
        (lambda ()
          (when (buffer-live-p source)
            (with-current-buffer source
              (flan-values--run-tests (list :name name :file buffer-file-name))))))))
    (_ (flan-values--run-tests (list :file (and (not all) buffer-file-name))))))

(provide 'flan-values)
;;; flan-values.el ends here
