;;; flan-repl.el --- A REPL on a live Flan program  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; The prompt is always ready: values and output go above it as they come.
;; What any evaluation prints lands here, whichever buffer it was sent from,
;; and one that reads its input takes the next line that is typed here.

;;; Code:

(require 'comint)
(require 'flan-connection)
(require 'flan-errors)
(require 'flan-indent)
(require 'flan-lookup)

(defconst flan-repl--prompt "flan> ")

(defvar-local flan-repl--prompt-start nil
  "A marker at the start of the last prompt.")

(defvar-local flan-repl--open-face nil
  "The face of the last output, if it left its line unfinished.")

(defvar-local flan-repl--is-reading nil
  "Non-nil while an evaluation waits for input.")

(defvar flan-repl-mode-map
  (let ((map (make-sparse-keymap)))
    (define-key map (kbd "RET") #'flan-repl-return)
    (define-key map (kbd "TAB") #'indent-for-tab-command)
    (define-key map (kbd "C-c C-c") #'flan-interrupt)
    (define-key map (kbd "C-c C-d") #'flan-repl-end-input)
    (define-key map [remap comint-delchar-or-maybe-eof] #'delete-char)
    map)
  "The keys of `flan-repl-mode'.")

(define-derived-mode flan-repl-mode comint-mode "Flan-REPL"
  "Evaluate Flan code in a live program.

\\{flan-repl-mode-map}"
  :syntax-table nil
  (flan-syntax-setup)
  (flan-lookup-setup)
  (setq-local comint-prompt-read-only t
              comint-input-sender #'flan-repl--send
              indent-line-function #'flan-repl--indent-line
              syntax-propertize-function #'flan-repl--propertize
              indent-tabs-mode nil
              tab-always-indent 'complete
              mode-line-process '(:eval (flan-connection-mode-line)))
  ;; Comint needs a process, though nothing is ever sent to this one.
  (make-pipe-process :name "flan-repl" :buffer (current-buffer) :noquery t :sentinel #'ignore)
  (setq flan-repl--prompt-start (make-marker))
  (flan-repl--show-prompt))

(defun flan-repl--buffer (connection)
  "Return the REPL buffer of CONNECTION."
  (flan-connection-buffer connection "repl" #'flan-repl-mode))

;;;###autoload
(defun flan-repl ()
  "Switch to the REPL of this buffer's live program."
  (interactive)
  (pop-to-buffer (flan-repl--buffer (flan-connection-ensure)))
  (goto-char (point-max)))

(defun flan-interrupt ()
  "Interrupt the evaluation that is running, or else stop the program."
  (interactive)
  (flan-connection-ask (flan-connection-ensure) '(:op "interrupt")
                       (lambda (reply)
                         (when (flan-connection-status-p reply "session-idle")
                           (message "Nothing is running")))))

;;;; Output

(defun flan-repl--show-prompt ()
  "Start a new prompt."
  (let* ((process (get-buffer-process (current-buffer)))
         (start (marker-position (process-mark process))))
    (comint-output-filter process flan-repl--prompt)
    (syntax-ppss-flush-cache (or (marker-position flan-repl--prompt-start) start))
    (set-marker flan-repl--prompt-start start)
    (setq flan-repl--open-face nil)))

(defun flan-repl--propertize (start end)
  "Mark the syntax between START and END.  Only the input counts as code.
A stray quote or bracket above the prompt must not change how it parses."
  (let ((prompt (max start (min end flan-repl--prompt-start))))
    (put-text-property start prompt 'syntax-table (string-to-syntax "."))
    (funcall flan-syntax-propertize prompt end)))

(defun flan-repl--insert (connection text face)
  "Put TEXT in FACE above the prompt of CONNECTION's REPL."
  (with-current-buffer (flan-repl--buffer connection)
    (save-excursion
      (let ((inhibit-read-only t)
            (buffer-undo-list t))
        (goto-char flan-repl--prompt-start)
        ;; The prompt needs a line of its own, so an unfinished line got a newline on loan.
        (when (and (eq face flan-repl--open-face) (eq (char-before) ?\n))
          (delete-char -1))
        (setq flan-repl--open-face (unless (string-suffix-p "\n" text) face))
        (insert-before-markers
         (propertize (concat text (and flan-repl--open-face "\n"))
                     'font-lock-face face 'field 'output 'rear-nonsticky t))))
    ;; The positions that it recorded have moved.
    (setq buffer-undo-list nil)))

(defun flan-repl-relay (connection message)
  "Show in the REPL what MESSAGE, a reply on CONNECTION, prints or asks for."
  (when-let ((text (plist-get message :out)))
    (flan-repl--insert connection text 'font-lock-string-face))
  (when-let ((text (plist-get message :err)))
    (flan-repl--insert connection text 'flan-error-message))
  (dolist (warning (plist-get message :warnings))
    (flan-repl--insert connection (concat (plist-get warning :description) "\n")
                       'flan-warning-message))
  (cond ((flan-connection-status-p message "waiting-for-frame")
         (message "Waiting for the program's next (frame-boundary); %s stops it"
                  (substitute-command-keys "\\[flan-interrupt]")))
        ((flan-connection-status-p message "need-input")
         (with-current-buffer (flan-repl--buffer connection)
           (setq flan-repl--is-reading t)
           (display-buffer (current-buffer))
           (message "The code is reading: type a line in the REPL")))
        ((flan-connection-status-p message "interrupted")
         (with-current-buffer (flan-repl--buffer connection)
           (setq flan-repl--is-reading nil))
         (flan-repl--insert connection "interrupted\n" 'shadow))))

;;;; Input

(defun flan-repl--indent-line ()
  "Indent a line of the input, unless it is the first."
  (if (<= (save-excursion (forward-line 0) (point)) flan-repl--prompt-start)
      'noindent
    (flan-indent-line)))

(defun flan-repl-return ()
  "Send the input if its forms are whole, and otherwise start a new line."
  (interactive)
  (let* ((start (process-mark (get-buffer-process (current-buffer))))
         (state (save-excursion (parse-partial-sexp start (point-max)))))
    (if (and (>= (point) start)
             (not flan-repl--is-reading)
             (or (> (nth 0 state) 0) (nth 3 state)))
        (newline-and-indent)
      (when (>= (point) start)
        (goto-char (point-max)))
      (comint-send-input))))

(defun flan-repl--give (text)
  "Give TEXT to the evaluation that is reading."
  (setq flan-repl--is-reading nil)
  (flan-connection-send (flan-connection-ensure) (list :op "stdin" :stdin text) #'ignore))

(defun flan-repl-end-input ()
  "Tell the evaluation that is reading that its input has ended."
  (interactive)
  (unless flan-repl--is-reading
    (user-error "Nothing is reading"))
  (flan-repl--give ""))

(defun flan-repl--frame (connection input)
  "Return the frame of CONNECTION's stopped program that INPUT is for, or nil.
A definition has none, since it may have to wait until the program goes on."
  (unless (and (string-match-p "\\`[ \t\n]*(\\(?:def\\|import\\|link \\)" input)
               (not (string-match-p "\\`[ \t\n]*(default" input)))
    (flan-connection-frame connection)))

(defun flan-repl--send (_process input)
  "Evaluate INPUT, or give it to the evaluation that is reading."
  (flan-repl--show-prompt)
  (cond (flan-repl--is-reading (flan-repl--give (concat input "\n")))
        ((not (string-blank-p input))
         (let ((connection (flan-connection-ensure)))
           (flan-connection-send
            connection (list :op "eval" :code input :frame (flan-repl--frame connection input))
            (lambda (message)
              (flan-repl-relay connection message)
              (when-let ((value (plist-get message :value)))
                (flan-repl--insert connection (concat value "\n") 'default))))))))

(provide 'flan-repl)
;;; flan-repl.el ends here
