;;; flan-mode.el --- Edit Flan programs while they run  -*- lexical-binding: t; -*-

;; Version: 0.1.0
;; Package-Requires: ((emacs "28.1"))
;; Keywords: languages, lisp, processes
;; SPDX-License-Identifier: MIT

;;; Commentary:

;; A major mode for Flan, and a client for `flan dev'.  In a Flan file,
;; `flan-start' runs the program and `flan-eval-defun' changes it.
;;
;; This file has the mode and its keys.  flan-syntax.el and flan-indent.el
;; need no daemon; everything that does goes through flan-connection.el.

;;; Code:

(require 'flan-break)
(require 'flan-connection)
(require 'flan-daemon)
(require 'flan-eval)
(require 'flan-fix)
(require 'flan-indent)
(require 'flan-lookup)
(require 'flan-repl)
(require 'flan-syntax)
(require 'flan-usage)
(require 'flan-values)

(defun flan-format-buffer ()
  "Format the buffer with `flan fmt'.  Text that does not read is left alone."
  (interactive)
  (let ((source (current-buffer))
        (program (flan-daemon-executable))
        (coding-system-for-read 'utf-8-unix)
        (coding-system-for-write 'utf-8-unix))
    (with-temp-buffer
      (let ((output (current-buffer)))
        (with-current-buffer source
          (save-restriction
            (widen)
            (unless (eql 0 (call-process-region nil nil program nil output nil "fmt" "-"))
              (user-error "%s" (with-current-buffer output (string-trim (buffer-string)))))
            (replace-buffer-contents output 1)))))))

(defvar flan-mode-map
  (let ((map (make-sparse-keymap)))
    (set-keymap-parent map lisp-mode-shared-map)
    (define-key map (kbd "C-c C-j") #'flan-start)
    (define-key map (kbd "C-c M-c") #'flan-connect)
    (define-key map (kbd "C-c C-q") #'flan-quit)
    (define-key map (kbd "C-c C-c") #'flan-eval-defun)
    (define-key map (kbd "C-M-x") #'flan-eval-defun)
    (define-key map (kbd "C-x C-e") #'flan-eval-last-sexp)
    (define-key map (kbd "C-c C-r") #'flan-eval-region)
    (define-key map (kbd "C-c C-k") #'flan-eval-buffer)
    (define-key map (kbd "C-c M-:") #'flan-eval-expression)
    (define-key map (kbd "C-c C-m") #'flan-macroexpand)
    (define-key map (kbd "C-c C-z") #'flan-repl)
    (define-key map (kbd "C-c C-b") #'flan-interrupt)
    (define-key map (kbd "C-c C-s") #'flan-break)
    (define-key map (kbd "C-c C-f") #'flan-format-buffer)
    (define-key map (kbd "C-c C-a") #'flan-fix)
    (define-key map (kbd "C-c C-d") #'flan-doc)
    (define-key map (kbd "C-c M-i") #'flan-inspect)
    (define-key map (kbd "C-c M-y") #'flan-type-of)
    (define-key map (kbd "C-c M-t") #'flan-trace)
    (define-key map (kbd "C-c M-u") #'flan-untrace)
    (define-key map (kbd "C-c M-w") #'flan-watch)
    (define-key map (kbd "C-c M-h") #'flan-heap)
    (define-key map (kbd "C-c M-p") #'flan-profile)
    (define-key map (kbd "C-c C-t") #'flan-run-tests)
    (define-key map [remap indent-sexp] #'prog-indent-sexp)
    map)
  "The keys of `flan-mode'.")

(easy-menu-define flan-mode-menu flan-mode-map
  "The menu of `flan-mode'."
  '("Flan"
    ["Start the Program" flan-start]
    ["Connect" flan-connect]
    ["Quit" flan-quit :active (flan-connection-current)]
    "--"
    ["Evaluate Definition" flan-eval-defun]
    ["Evaluate Last Form" flan-eval-last-sexp]
    ["Evaluate Region" flan-eval-region :active (use-region-p)]
    ["Evaluate Buffer" flan-eval-buffer]
    ["Expand Macros" flan-macroexpand]
    ["REPL" flan-repl]
    "--"
    ["Inspect" flan-inspect]
    ["Show Type" flan-type-of]
    ["Trace" flan-trace]
    ["Stop Tracing" flan-untrace]
    ["Watch" flan-watch]
    ["Run Tests" flan-run-tests]
    ["Heap" flan-heap]
    ["Profile" flan-profile]
    "--"
    ["Interrupt" flan-interrupt]
    ["Break Loop" flan-break]
    ["Restart Main" flan-restart-main]
    "--"
    ["Describe Name" flan-doc]
    ["Follow Hint" flan-fix]
    ["Format Buffer" flan-format-buffer]))

;;;###autoload
(define-derived-mode flan-mode prog-mode "Flan"
  "Edit Flan code, and send it to the running program.

\\{flan-mode-map}"
  :group 'flan
  :syntax-table nil
  (flan-syntax-setup)
  (flan-lookup-setup)
  (setq-local font-lock-defaults flan-syntax-font-lock
              imenu-generic-expression flan-syntax-imenu
              imenu-case-fold-search nil
              indent-line-function #'flan-indent-line
              indent-region-function #'flan-indent-region
              indent-tabs-mode nil
              outline-regexp ";;;+ \\|("
              mode-line-process '(:eval (flan-connection-mode-line))))

;;;###autoload
(add-to-list 'auto-mode-alist '("\\.flan\\'" . flan-mode))

;;;###autoload
(add-to-list 'interpreter-mode-alist '("flan" . flan-mode))

(provide 'flan-mode)
;;; flan-mode.el ends here
