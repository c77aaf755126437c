;;; flan-eval.el --- Sending Flan code to the live program  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; Code is sent with its file, line and column, so that errors come back in
;; place.  Its value appears beside it until the next command.

;;; Code:

(require 'flan-connection)
(require 'flan-errors)
(require 'flan-repl)
(require 'flan-syntax)

(declare-function flan-mode "flan-mode")

(defface flan-value '((t :inherit shadow :slant italic))
  "The face of a value that is shown beside its form."
  :group 'flan)

(defconst flan-eval--widest-value 300
  "The most characters of a value to show beside its form.
A longer one goes to the REPL whole.")

(defvar flan-eval--value nil
  "The overlay that shows the last value.")

(defun flan-eval--hide-value ()
  "Take away the last value."
  (remove-hook 'pre-command-hook #'flan-eval--hide-value)
  (when flan-eval--value
    (delete-overlay flan-eval--value)))

(defun flan-eval--show-value (value marker)
  "Show VALUE at the end of MARKER's line."
  (flan-eval--hide-value)
  (when (marker-buffer marker)
    (with-current-buffer (marker-buffer marker)
      (let ((end (save-excursion (goto-char marker) (line-end-position))))
        (setq flan-eval--value (make-overlay end end)))
      (overlay-put flan-eval--value 'after-string
                   (propertize (concat " => " value) 'face 'flan-value 'cursor t))
      (add-hook 'pre-command-hook #'flan-eval--hide-value))))

(defun flan-eval--fail (connection failure origin)
  "Show FAILURE, a reply on CONNECTION to code from the buffer ORIGIN."
  (flan-errors-clear connection)
  (flan-errors-mark connection failure origin)
  (flan-errors-show connection failure)
  (message "%s" (car (split-string (plist-get failure :err) "\n"))))

(defun flan-eval--succeed (connection values printed marker)
  "Show the VALUES that came on CONNECTION, last first, and what was PRINTED.
They go in the echo area, and at MARKER unless that is nil."
  (let* ((whole (if (length= values 1) (car values) (format "%d forms" (length values))))
         (shown (truncate-string-to-width whole flan-eval--widest-value nil nil t)))
    (unless (equal shown whole)
      (flan-repl-relay connection (list :out (concat whole "\n"))))
    (when marker
      (flan-eval--show-value shown marker))
    (message "%s=> %s" (replace-regexp-in-string "[^\n]\\'" "\\&\n" printed) shown)))

(defun flan-eval-request (request &optional position next)
  "Send REQUEST, an evaluation or a restart, and show what comes of it.
Its value goes on the line of POSITION, if that is not nil.
If it succeeds, then call NEXT, unless that is nil."
  (let ((connection (flan-connection-ensure))
        (origin (and position (not buffer-file-name) (current-buffer)))
        (marker (and position (copy-marker position)))
        (printed "")
        values has-failed)
    (flan-errors-clear connection)
    (flan-connection-send
     connection request
     (lambda (message)
       (cond ((or (flan-connection-status-p message "eval-error")
                  (flan-connection-status-p message "error"))
              (setq has-failed t)
              (flan-eval--fail connection message origin))
             ((flan-connection-status-p message "interrupted")
              (setq has-failed t)
              (flan-repl-relay connection message)
              (message "Interrupted"))
             ((plist-get message :warnings)
              (flan-errors-mark connection message origin)
              (flan-repl-relay connection message))
             ((plist-get message :value) (push (plist-get message :value) values))
             ((not (flan-connection-status-p message "done"))
              (flan-repl-relay connection message)
              (setq printed (string-limit
                             (concat printed (plist-get message :out) (plist-get message :err))
                             flan-eval--widest-value t)))
             ((and values (not has-failed))
              (flan-eval--succeed connection values printed marker)
              (when next (funcall next))))))))

(defun flan-eval-code (bounds)
  "Return the keys of a request for the text within BOUNDS, and its place."
  (save-excursion
    (save-restriction
      (widen)
      (goto-char (car bounds))
      (list :code (buffer-substring-no-properties (car bounds) (cdr bounds))
            :file buffer-file-name
            :line (line-number-at-pos)
            :column (1+ (- (point) (line-beginning-position)))))))

(defun flan-eval-last-sexp (&optional break)
  "Evaluate the form before point, and show its value there.
With prefix argument BREAK, a failure stops in the break loop."
  (interactive "P")
  (let ((bounds (flan-syntax-form-before-point)))
    (flan-eval-request `(:op "eval" :break ,(and break 1) ,@(flan-eval-code bounds))
                       (cdr bounds))))

(defun flan-eval-region (start end &optional restart-main)
  "Evaluate the forms between START and END.  Their definitions go in together.
With prefix argument RESTART-MAIN, unwind `main' first and enter it again after."
  (interactive "r\nP")
  (flan-eval-request
   `(:op "eval" :restart-main ,(and restart-main 1) ,@(flan-eval-code (cons start end)))
   end))

(defun flan-eval-defun (&optional restart-main)
  "Evaluate the top-level form at point.
With prefix argument RESTART-MAIN, unwind `main' first and enter it again after."
  (interactive "P")
  (pcase-let ((`(,start . ,end) (flan-syntax-top-level-form)))
    (flan-eval-region start end restart-main)))

(defun flan-eval-buffer (&optional restart-main)
  "Evaluate the whole buffer, saved or not.
With prefix argument RESTART-MAIN, unwind `main' first and enter it again after."
  (interactive "P")
  (flan-eval-request
   (list :op "load-file"
         :file (save-restriction (widen) (buffer-substring-no-properties (point-min) (point-max)))
         :file-path buffer-file-name
         :restart-main (and restart-main 1))
   (point)))

(defun flan-eval-expression (code)
  "Evaluate CODE, which is read from the minibuffer."
  (interactive "sFlan: ")
  (flan-eval-request (list :op "eval" :code code)))

(defun flan-restart-main ()
  "Unwind `main' and enter it again.  Globals keep their values."
  (interactive)
  (flan-eval-request '(:op "invoke-restart" :name "restart-main")))

(defun flan-macroexpand ()
  "Show the list at or around point with its macros expanded.
Just after a list, show that one."
  (interactive)
  (let* ((connection (flan-connection-ensure))
         (origin (and (not buffer-file-name) (current-buffer)))
         (form (flan-eval-code (flan-syntax-list-at-point)))
         ;; This op takes no line or column, so white space puts the form in its place.
         (code (concat (make-string (1- (plist-get form :line)) ?\n)
                       (make-string (1- (plist-get form :column)) ?\s)
                       (plist-get form :code))))
    (flan-connection-ask
     connection (list :op "macroexpand" :code code :file buffer-file-name)
     (lambda (reply)
       (if-let ((expansion (plist-get reply :expansion)))
           (with-current-buffer (flan-connection-buffer connection "expansion" #'flan-mode)
             (let ((inhibit-read-only t))
               (erase-buffer)
               (save-excursion (insert expansion "\n")))
             (view-mode)
             (display-buffer (current-buffer)))
         (flan-eval--fail connection reply origin))))))

(provide 'flan-eval)
;;; flan-eval.el ends here
