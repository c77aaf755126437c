;;; flan-errors.el --- Flan's errors, marked in place  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; A failed request underlines each place that it blames, with the message
;; beside it, and puts its whole report where `next-error' finds it.
;; Warnings are marked likewise.

;;; Code:

(require 'compile)
(require 'flan-connection)
(require 'flan-fix)

(defface flan-error
  '((((supports :underline (:style wave))) :underline (:style wave :color "Red1"))
    (t :inherit error :underline t))
  "The face of a form that has an error."
  :group 'flan)

(defface flan-error-message '((t :inherit error :weight normal))
  "The face of the message beside an error."
  :group 'flan)

(defface flan-warning
  '((((supports :underline (:style wave))) :underline (:style wave :color "DarkOrange"))
    (t :inherit warning :underline t))
  "The face of a form that has a warning."
  :group 'flan)

(defface flan-warning-message '((t :inherit warning :weight normal))
  "The face of the message beside a warning."
  :group 'flan)

(defvar flan-errors--marks nil
  "The overlays of the last request's errors or warnings.")

(defun flan-errors-setup ()
  "Make the places in Flan's reports count as errors in this buffer."
  (setq-local compilation-error-screen-columns nil
              compilation-error-regexp-alist
              '(("^ *--> \\([^<\n].*\\):\\([0-9]+\\):\\([0-9]+\\)$" 1 2 3)
                ("^ *frame [0-9]+: .* at \\([^<\n].*\\):\\([0-9]+\\):\\([0-9]+\\)$" 1 2 3 0))))

(define-compilation-mode flan-errors-mode "Flan-Errors"
  "The report of the last request that failed."
  (flan-errors-setup))

(defun flan-errors-clear (connection)
  "Take away each mark and the report of CONNECTION's last failure."
  (mapc #'delete-overlay flan-errors--marks)
  (setq flan-errors--marks nil)
  (when-let ((report (get-buffer (flan-connection-buffer-name connection "errors"))))
    (quit-windows-on report t)))

(defun flan-errors--unmark (overlay &rest _change)
  "Remove OVERLAY and its message, since its text is being edited."
  (mapc #'delete-overlay (overlay-get overlay 'flan-errors-pair)))

(defun flan-errors--mark (diagnostic is-warning)
  "Mark DIAGNOSTIC in the current buffer, as an error unless it IS-WARNING."
  (save-excursion
    (goto-char (flan-connection-position diagnostic))
    (let* ((text (plist-get diagnostic :message))
           (line-end (line-end-position))
           (form-end (or (ignore-error scan-error (scan-sexps (point) 1)) (1+ (point))))
           (form (make-overlay (point) (min form-end line-end)))
           (note (make-overlay line-end line-end)))
      (overlay-put form 'face (if is-warning 'flan-warning 'flan-error))
      (overlay-put form 'help-echo (or (plist-get diagnostic :hint) text))
      (overlay-put form 'flan-fixes (flan-fix-anchor diagnostic))
      (overlay-put form 'flan-errors-pair (list form note))
      (dolist (hook '(modification-hooks insert-behind-hooks))
        (overlay-put form hook '(flan-errors--unmark)))
      (overlay-put note 'after-string
                   (propertize (concat "  " text) 'cursor t
                               'face (if is-warning 'flan-warning-message 'flan-error-message)))
      (push form flan-errors--marks)
      (push note flan-errors--marks))))

(defun flan-errors-mark (connection reply &optional origin)
  "Mark the errors or warnings of REPLY, on CONNECTION, in the open buffers.
ORIGIN is the buffer that the code came from, in case that has no file."
  (dolist (diagnostic (or (plist-get reply :diagnostics) (plist-get reply :warnings)))
    (let ((buffer (if-let ((file (flan-connection-file connection diagnostic)))
                      (find-buffer-visiting file)
                    (and (equal (plist-get diagnostic :file) "<eval>") origin))))
      (when (buffer-live-p buffer)
        (with-current-buffer buffer
          (flan-errors--mark diagnostic (plist-get reply :warnings)))))))

(defun flan-errors-show (connection failure)
  "Display the report of FAILURE, a reply on CONNECTION."
  (with-current-buffer (flan-connection-buffer connection "errors" #'flan-errors-mode)
    (let ((inhibit-read-only t))
      (erase-buffer)
      ;; Starting below the first line lets `next-error' find an error on it.
      (insert "\n" (plist-get failure :err)))
    (goto-char (point-min))
    (setq next-error-last-buffer (current-buffer))
    (display-buffer (current-buffer)
                    '((display-buffer-reuse-window display-buffer-at-bottom)
                      (window-height . shrink-window-if-larger-than-buffer)))))

(provide 'flan-errors)
;;; flan-errors.el ends here
