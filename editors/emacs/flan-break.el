;;; flan-break.el --- The break loop of a live Flan program  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; When the program stops, a buffer appears with the condition, the restarts
;; and the backtrace, whose frames open to show their locals, and any other
;; threads.  It takes the focus, and for a moment ignores digits, so that a
;; key that was meant for another buffer takes no restart.

;;; Code:

(require 'flan-connection)
(require 'flan-eval)
(require 'flan-values)

(defconst flan-break--grace 0.5
  "For how many seconds a digit is ignored once the buffer has taken the focus.")

(defvar-local flan-break--focused-at 0
  "When this buffer last took the focus from another.")

(defvar-local flan-break--stop nil
  "The state of the break loop that this buffer shows.")

(defvar-local flan-break--locals nil
  "An alist from the number of each open frame to the reply with its locals.")

(defvar flan-break-mode-map
  (let ((map (make-sparse-keymap)))
    (dotimes (digit 10)
      (define-key map (number-to-string digit) #'flan-break-restart-by-key))
    (define-key map (kbd "TAB") #'flan-break-toggle-locals)
    (define-key map "n" #'forward-button)
    (define-key map "p" #'backward-button)
    (define-key map "t" #'flan-break-switch-thread)
    (define-key map "e" #'flan-break-eval)
    (define-key map "i" #'flan-break-inspect)
    (define-key map ":" #'flan-break-type-of)
    (define-key map (kbd "C-c C-z") #'flan-repl)
    map)
  "The keys of `flan-break-mode'.")

(define-derived-mode flan-break-mode special-mode "Flan-Break"
  "Inspect a stopped Flan program, and choose how it goes on.

\\{flan-break-mode-map}"
  (setq-local revert-buffer-function (lambda (&rest _) (flan-break--draw))))

;;;; Drawing

(defun flan-break--insert-restart (index name)
  "Insert a line for the restart at INDEX, which is called NAME."
  (let ((parameters (flan-break--parameters index)))
    (insert-text-button (format "%3d: %s" index name)
                        'face 'font-lock-keyword-face 'follow-link t
                        'action #'flan-break-restart 'button-data index)
    (insert (if parameters (format " [%s]" parameters) "") "\n")))

(defun flan-break--insert-place (frame)
  "Insert the file and line of FRAME, if they are known."
  (when (> (plist-get frame :line) 0)
    (insert (propertize (format "  %s:%d" (file-name-nondirectory (plist-get frame :file))
                                (plist-get frame :line))
                        'face 'shadow))))

(defun flan-break--insert-frame (index frame)
  "Insert a line for FRAME, which is at INDEX, and its locals if it is open."
  (let ((start (point)))
    (insert-text-button (format "%3d: %s" index (plist-get frame :function))
                        'face 'font-lock-function-name-face 'follow-link t
                        'action #'flan-break--visit 'button-data frame)
    (flan-break--insert-place frame)
    (insert "\n")
    (when-let ((reply (alist-get index flan-break--locals)))
      (dolist (local (plist-get reply :locals))
        (insert "       ")
        (insert-text-button (plist-get local :name)
                            'face 'font-lock-variable-name-face 'follow-link t
                            'action (lambda (name) (flan-inspect name index))
                            'button-data (plist-get local :name))
        (insert " " (propertize (plist-get local :type) 'face 'font-lock-type-face)
                " = " (plist-get local :value) "\n"))
      (unless (plist-get reply :locals)
        (insert (propertize "       no locals\n" 'face 'shadow))))
    (put-text-property start (point) 'flan-frame index)))

(defun flan-break--insert-thread (thread)
  "Insert a line for THREAD, with a star if the break loop is on it."
  (let ((id (plist-get thread :id)))
    (insert (if (eql id (plist-get flan-break--stop :thread)) "*" " "))
    (insert-text-button (format "%2d: %s" id (plist-get thread :name))
                        'face 'font-lock-function-name-face 'follow-link t
                        'action #'flan-break-switch-thread 'button-data id)
    (insert "  " (if-let ((condition (plist-get thread :condition)))
                     (propertize condition 'face 'error)
                   (plist-get thread :state)))
    (unless (equal (plist-get thread :function) "")
      (insert "  " (plist-get thread :function)))
    (flan-break--insert-place thread)
    (insert "\n")))

(defun flan-break--draw ()
  "Fill the buffer, keeping point on its line."
  (let ((inhibit-read-only t)
        (line (line-number-at-pos))
        (level (plist-get flan-break--stop :level)))
    (erase-buffer)
    (insert (if (> level 1) (format "Stopped (level %d): " level) "Stopped: ")
            (propertize (plist-get flan-break--stop :condition) 'face 'error) "\n"
            "\n" (propertize "Restarts" 'face 'bold) " (a digit or RET takes one)\n")
    (seq-do-indexed (lambda (name index) (flan-break--insert-restart index name))
                    (plist-get flan-break--stop :restarts))
    (insert "\n" (propertize "Backtrace" 'face 'bold) " (TAB shows locals, RET the source, e evaluates there)\n")
    (seq-do-indexed (lambda (frame index) (flan-break--insert-frame index frame))
                    (plist-get flan-break--stop :backtrace))
    (when (cdr (plist-get flan-break--stop :threads))
      (insert "\n" (propertize "Threads" 'face 'bold) " (RET or t switches to one)\n")
      (mapc #'flan-break--insert-thread (plist-get flan-break--stop :threads)))
    (goto-char (point-min))
    (forward-line (1- line))))

(defun flan-break--take-focus ()
  "Select this buffer's window, unless the user is typing in the minibuffer."
  (cond ((active-minibuffer-window) (display-buffer (current-buffer)))
        ((not (eq (window-buffer) (current-buffer)))
         (setq flan-break--focused-at (float-time))
         (pop-to-buffer (current-buffer)))))

(defun flan-break--follow (connection)
  "Make the break buffer of CONNECTION agree with its program's state."
  (if-let ((stop (flan-connection-stop connection)))
      (with-current-buffer (flan-connection-buffer connection "break" #'flan-break-mode)
        (setq flan-break--stop stop
              flan-break--locals nil)
        (goto-char (point-min))
        (flan-break--draw)
        (when-let ((frame (flan-connection-frame connection)))
          (flan-break--open-frame frame))
        (flan-break--take-focus)
        (message "Stopped: %s" (plist-get stop :condition)))
    (when-let ((buffer (get-buffer (flan-connection-buffer-name connection "break"))))
      (quit-windows-on buffer t)
      (message "Resumed"))))

(add-hook 'flan-connection-stop-functions #'flan-break--follow)

;;;; Commands

(defun flan-break ()
  "Switch to the break buffer of the stopped program."
  (interactive)
  (let ((connection (flan-connection-ensure)))
    (unless (flan-connection-stop connection)
      (user-error "The program is not stopped"))
    (let ((name (flan-connection-buffer-name connection "break")))
      (unless (get-buffer name)
        (flan-break--follow connection))
      (pop-to-buffer name))))

(defun flan-break--open-frame (index)
  "Fetch the locals of the frame at INDEX, and show them."
  (let ((buffer (current-buffer))
        (stop flan-break--stop))
    (flan-connection-ask
     flan-connection-chosen (list :op "locals" :frame index)
     (lambda (reply)
       (when (and (buffer-live-p buffer) (eq stop (buffer-local-value 'flan-break--stop buffer)))
         (with-current-buffer buffer
           (setf (alist-get index flan-break--locals) reply)
           (flan-break--draw)))))))

(defun flan-break-toggle-locals ()
  "Show or hide the locals of the frame at point."
  (interactive)
  (let ((index (or (get-text-property (point) 'flan-frame)
                   (user-error "There is no frame at point"))))
    (if (not (alist-get index flan-break--locals))
        (flan-break--open-frame index)
      (goto-char (text-property-any (point-min) (point-max) 'flan-frame index))
      (setf (alist-get index flan-break--locals nil 'remove) nil)
      (flan-break--draw))))

(defun flan-break--visit (frame)
  "Go to the source of FRAME."
  (find-file-other-window (or (flan-connection-file flan-connection-chosen frame)
                              (user-error "This frame's code is in no file")))
  (goto-char (flan-connection-position frame)))

(defun flan-break--parameters (index)
  "Return the parameters of the restart at INDEX as text, or nil if it has none."
  (let ((parameters (nth index (plist-get flan-break--stop :restart-parameters))))
    (and (not (equal parameters "")) parameters)))

(defun flan-break-restart (index)
  "Take the restart at INDEX, asking for its arguments if it has any."
  (let* ((stop flan-break--stop)
         (name (or (nth index (plist-get stop :restarts))
                   (user-error "There is no restart %d" index)))
         (arguments (when-let ((parameters (flan-break--parameters index)))
                      (read-string (format "%s [%s]: " name parameters)))))
    (unless (eq stop flan-break--stop)
      (user-error "The program has moved on"))
    (flan-eval-request (list :op "invoke-restart" :index index :args arguments))))

(defun flan-break-restart-by-key ()
  "Take the restart whose number is the key that was typed."
  (interactive)
  (when (and (not executing-kbd-macro)
             (not noninteractive)
             (< (float-time) (+ flan-break--focused-at flan-break--grace)))
    (user-error "The program has just stopped; type the digit again to take that restart"))
  (flan-break-restart (- last-command-event ?0)))

(defun flan-break--read-in-frame (prompt)
  "Read code after PROMPT, and return a list of it and the frame at point.
Away from any frame, that is the program's innermost, if there is one."
  (let ((frame (or (get-text-property (point) 'flan-frame)
                   (flan-connection-frame flan-connection-chosen))))
    (list (read-string (if frame (format "%s in frame %d: " prompt frame) (concat prompt ": ")))
          frame)))

(defun flan-break-eval (code frame)
  "Evaluate CODE with the locals of FRAME, and show those that are open afresh."
  (interactive (flan-break--read-in-frame "Evaluate"))
  (let ((buffer (current-buffer))
        (stop flan-break--stop))
    (flan-eval-request
     (list :op "eval" :code code :frame frame) nil
     (lambda ()
       (when (and (buffer-live-p buffer) (eq stop (buffer-local-value 'flan-break--stop buffer)))
         (with-current-buffer buffer
           (mapc #'flan-break--open-frame (mapcar #'car flan-break--locals))))))))

(defun flan-break-inspect (code frame)
  "List the parts of the value of CODE, which can use the locals of FRAME."
  (interactive (flan-break--read-in-frame "Inspect"))
  (flan-inspect code frame))

(defun flan-break-type-of (code frame)
  "Show the type of CODE, which can use the locals of FRAME."
  (interactive (flan-break--read-in-frame "Type of"))
  (flan-type-of code frame))

(defun flan-break--read-thread ()
  "Ask for one of the stopped program's threads, and return its number."
  (let ((choices (mapcar (lambda (thread)
                           (format "%d: %s" (plist-get thread :id) (plist-get thread :description)))
                         (plist-get flan-break--stop :threads))))
    (string-to-number (completing-read "Thread: " choices))))

(defun flan-break-switch-thread (id)
  "Show the frames and restarts of the thread numbered ID, and evaluate on it."
  (interactive (list (flan-break--read-thread)))
  (flan-eval-request (list :op "switch-thread" :thread id)))

(provide 'flan-break)
;;; flan-break.el ends here
