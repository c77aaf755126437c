;;; flan-daemon.el --- Starting and stopping flan dev  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; `flan-start' runs `flan dev' in a Comint buffer, which is the program's
;; terminal, and connects once it is ready.  `flan-connect' joins a daemon
;; that was started elsewhere.

;;; Code:

(require 'comint)
(require 'flan-connection)
(require 'flan-errors)

(defcustom flan-program "flan"
  "The `flan' executable."
  :type 'file
  :risky t
  :group 'flan)

(defcustom flan-dev-arguments nil
  "What follows the file in the command `flan dev FILE', such as \"--llvm\"."
  :type '(repeat string)
  :risky t
  :group 'flan)

(defvar-local flan-daemon--has-started nil
  "Non-nil once this buffer's daemon has said where it listens.")

(define-derived-mode flan-daemon-mode comint-mode "Flan-Dev"
  "The terminal of a program that runs under `flan dev'."
  (setq-local comint-buffer-maximum-size 10000)
  (flan-errors-setup)
  (compilation-shell-minor-mode)
  (add-hook 'comint-output-filter-functions #'comint-truncate-buffer nil t)
  (add-hook 'comint-output-filter-functions #'flan-daemon--connect-when-ready nil t))

(defun flan-daemon-executable ()
  "Return the path of `flan-program'."
  (or (executable-find flan-program)
      (user-error "Cannot find `%s'; install Flan, or set `flan-program'" flan-program)))

(defun flan-daemon--connect-when-ready (_output)
  "Connect to this buffer's daemon, if it has just become ready."
  (save-excursion
    (goto-char (point-min))
    (when (and (not flan-daemon--has-started)
               (re-search-forward "nREPL server started on socket nrepl\\+unix:\\(.+\\)\n" nil t))
      (setq flan-daemon--has-started t
            flan-connection-chosen (flan-connection-open
                                    (expand-file-name (match-string-no-properties 1))
                                    default-directory))
      (message "The program is live; its output goes to %s" (buffer-name)))))

(defun flan-daemon--report-end (process event)
  "Note in the buffer of PROCESS that it ended with EVENT.  Show why, if it failed."
  (when (and (buffer-live-p (process-buffer process)) (not (process-live-p process)))
    (with-current-buffer (process-buffer process)
      (save-excursion
        (goto-char (point-max))
        (insert "\nflan dev " event))
      (unless flan-daemon--has-started
        (display-buffer (current-buffer))
        (message "The program did not start")))))

;;;###autoload
(defun flan-start (file &optional arguments)
  "Run FILE under `flan dev' with ARGUMENTS, and connect to it.
Interactively, run this buffer's file with `flan-dev-arguments'.  With a
prefix argument, ask for both."
  (interactive
   (if (and buffer-file-name (not current-prefix-arg))
       (list buffer-file-name flan-dev-arguments)
     (list (read-file-name "Program: " nil buffer-file-name t)
           (split-string-and-unquote
            (read-string "Arguments: " (combine-and-quote-strings flan-dev-arguments))))))
  (let* ((file (expand-file-name file))
         (program (flan-daemon-executable))
         (directory (file-name-directory file))
         (buffer (get-buffer-create (format "*flan dev: %s*" (abbreviate-file-name file)))))
    (when (comint-check-proc buffer)
      (user-error (substitute-command-keys "It is already running; \\[flan-quit] ends it")))
    (save-some-buffers nil (lambda () (and buffer-file-name (derived-mode-p 'flan-mode))))
    (with-current-buffer buffer
      (let ((inhibit-read-only t))
        (erase-buffer))
      (setq default-directory directory)
      (flan-daemon-mode)
      (comint-exec buffer "flan dev" program nil
                   `("dev" ,(file-name-concat "." (file-name-nondirectory file)) ,@arguments))
      (set-process-sentinel (get-buffer-process buffer) #'flan-daemon--report-end)
      (message "Starting %s..." (file-name-nondirectory file))
      buffer)))

;;;###autoload
(defun flan-connect (&optional socket)
  "Make this buffer use the daemon at SOCKET, or else the one recorded nearby.
Interactively, ask for SOCKET if none is recorded, or with a prefix argument."
  (interactive (list (and (or current-prefix-arg (not (flan-connection-recorded)))
                          (read-file-name "Socket: " nil nil t))))
  (setq flan-connection-chosen
        (if socket
            (flan-connection-open (expand-file-name socket) (expand-file-name default-directory))
          (flan-connection-ensure)))
  (message "Connected to %s" (flan-connection-name flan-connection-chosen)))

(defun flan-quit ()
  "Disconnect, and end the program if `flan-start' started it."
  (interactive)
  (let ((connection (or (flan-connection-current) (user-error "Not connected"))))
    (flan-connection-close connection)
    (dolist (buffer (buffer-list))
      (with-current-buffer buffer
        (when (and (derived-mode-p 'flan-daemon-mode)
                   (eq flan-connection-chosen connection)
                   (comint-check-proc buffer))
          (signal-process (get-buffer-process buffer) 'TERM))))))

(provide 'flan-daemon)
;;; flan-daemon.el ends here
