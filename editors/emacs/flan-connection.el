;;; flan-connection.el --- Talking to a live Flan program  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; An nREPL client for `flan dev'.  `flan-connection-send' returns at once,
;; and replies go to a callback.  A buffer uses the connection that was
;; chosen for it, or else that of the nearest directory above it.

;;; Code:

(require 'cl-lib)
(require 'subr-x)
(require 'flan-bencode)

(defgroup flan nil
  "Editing Flan programs while they run."
  :group 'languages
  :prefix "flan-")

(defconst flan-connection--record ".flan-dev"
  "The file in which a daemon records its socket.")

(cl-defstruct (flan-connection (:constructor flan-connection--make) (:copier nil))
  (process nil :documentation "The socket.")
  (root nil :documentation "The directory whose files use this connection.")
  (directory nil :documentation "What the paths in replies are relative to.")
  (backend nil :documentation "The backend's name, once it is known.")
  (stop nil :documentation "The state of the break loop, while the program is stopped.")
  (callbacks (make-hash-table :test #'equal) :documentation "By request, until its end.")
  (last-id 0))

(defvar flan-connection--all nil
  "Every open connection.")

(defvar-local flan-connection-chosen nil
  "The connection that this buffer uses, whatever its directory.")
(put 'flan-connection-chosen 'permanent-local t)

(defvar flan-connection-stop-functions nil
  "Functions to call with a connection when its program stops, resumes or is lost.")

(defvar flan-connection-news-functions nil
  "Functions to call with a connection and any other message that comes unasked.")

;;;; Opening and closing

(defun flan-connection-open (socket root)
  "Connect to the daemon at SOCKET, for the files under ROOT."
  (let* ((process (condition-case failure
                      (make-network-process
                       :name "flan" :family 'local :service socket :coding 'binary :noquery t
                       :filter #'flan-connection--receive :sentinel #'flan-connection--lose)
                    (file-error (user-error "No Flan daemon answers at %s: %s"
                                            socket (nth 2 failure)))))
         (connection (flan-connection--make :process process :root root :directory root)))
    (set-process-buffer process (generate-new-buffer " *flan socket*"))
    (with-current-buffer (process-buffer process)
      (set-buffer-multibyte nil))
    (process-put process 'connection connection)
    (push connection flan-connection--all)
    (flan-connection-ask
     connection '(:op "describe")
     (lambda (reply)
       (let ((aux (plist-get reply :aux)))
         (setf (flan-connection-backend connection) (plist-get aux :backend))
         (when-let ((directory (plist-get aux :directory)))
           (setf (flan-connection-directory connection) (file-name-as-directory directory))))))
    ;; Asking once also subscribes to each later change.
    (flan-connection-ask connection '(:op "break-state")
                         (apply-partially #'flan-connection--set-stop connection))
    connection))

(defun flan-connection-close (connection)
  "Hang up CONNECTION."
  (delete-process (flan-connection-process connection)))

(defun flan-connection-live-p (connection)
  "Return non-nil if CONNECTION is open."
  (memq connection flan-connection--all))

(defun flan-connection--lose (process _event)
  "End each request that the closed socket PROCESS has not answered."
  (let ((connection (process-get process 'connection)))
    (when (and (flan-connection-live-p connection) (not (process-live-p process)))
      (setq flan-connection--all (delq connection flan-connection--all))
      (kill-buffer (process-buffer process))
      (flan-connection--set-stop connection nil)
      (message "Disconnected from %s" (flan-connection-name connection))
      (dolist (id (hash-table-keys (flan-connection-callbacks connection)))
        (flan-connection--abandon connection id)))))

;;;; Finding a buffer's connection

(defun flan-connection-name (connection)
  "Return a short name for CONNECTION."
  (abbreviate-file-name (directory-file-name (flan-connection-root connection))))

(defun flan-connection-recorded ()
  "Return the nearest recorded socket and its directory, as a list, or nil."
  (when-let ((found (locate-dominating-file default-directory flan-connection--record))
             (root (expand-file-name found)))
    (with-temp-buffer
      (insert-file-contents (expand-file-name flan-connection--record root))
      (list (expand-file-name (string-remove-suffix "\n" (buffer-string)) root) root))))

(defun flan-connection-current ()
  "Return this buffer's connection, or nil.  This touches no file."
  (or (car (flan-connection-live-p flan-connection-chosen))
      (let ((directory (expand-file-name default-directory)))
        (car (cl-sort (cl-loop for connection in flan-connection--all
                               when (string-prefix-p (flan-connection-root connection) directory)
                               collect connection)
                      #'string> :key #'flan-connection-root)))))

(defun flan-connection-ensure ()
  "Return this buffer's connection, opening it if a daemon is recorded nearby."
  (let ((current (flan-connection-current))
        (recorded (flan-connection-recorded)))
    (cond ((and current
                (or (eq current flan-connection-chosen)
                    ;; A daemon further down the tree than the connected one is another program's.
                    (not (and recorded (string> (cadr recorded) (flan-connection-root current))))))
           current)
          (recorded (apply #'flan-connection-open recorded))
          (t (user-error (substitute-command-keys
                          "No Flan program is running here; \\[flan-start] starts one"))))))

(defun flan-connection-buffer (connection title mode)
  "Return CONNECTION's buffer called TITLE, putting a new one in MODE."
  (with-current-buffer (get-buffer-create (flan-connection-buffer-name connection title))
    (setq flan-connection-chosen connection
          default-directory (flan-connection-directory connection))
    (unless (derived-mode-p mode)
      (funcall mode))
    (current-buffer)))

(defun flan-connection-buffer-name (connection title)
  "Return the name of CONNECTION's buffer called TITLE."
  (format "*flan %s: %s*" title (flan-connection-name connection)))

(defun flan-connection-mode-line ()
  "Return the state of this buffer's connection, for the mode line."
  (when-let ((connection (flan-connection-current)))
    (if (flan-connection-stop connection)
        (propertize "[stopped]" 'face 'error)
      (format "[%s]" (or (flan-connection-backend connection) "...")))))

(defun flan-connection-frame (connection)
  "Return the frame to evaluate in, or nil unless CONNECTION's program is stopped.
It is the innermost that is not a `std:' module's."
  (cl-position-if-not (lambda (frame) (string-prefix-p "std:" (plist-get frame :file)))
                      (plist-get (flan-connection-stop connection) :backtrace)))

;;;; Places

(defun flan-connection-file (connection place)
  "Return the file of PLACE, from a reply on CONNECTION, if it is on disk."
  (let ((file (expand-file-name (or (plist-get place :file) "")
                                (flan-connection-directory connection))))
    (and (file-regular-p file) file)))

(defun flan-connection-position (place)
  "Return the position in this buffer of the line and column of PLACE."
  (save-excursion
    (save-restriction
      (widen)
      (goto-char (point-min))
      (forward-line (1- (plist-get place :line)))
      (min (+ (point) (max 0 (1- (plist-get place :column)))) (line-end-position)))))

;;;; Requests

(defun flan-connection-status-p (message status)
  "Return non-nil if MESSAGE has STATUS."
  (member status (plist-get message :status)))

(defun flan-connection-send (connection request callback)
  "On CONNECTION, send the plist REQUEST, and call CALLBACK with each reply."
  (let* ((id (number-to-string (cl-incf (flan-connection-last-id connection))))
         (bytes (flan-bencode `(:id ,id ,@request))))
    (puthash id callback (flan-connection-callbacks connection))
    (condition-case nil
        (process-send-string (flan-connection-process connection) bytes)
      (error (flan-connection--abandon connection id)))))

(defun flan-connection--abandon (connection id)
  "On CONNECTION, whose daemon is gone, fail the request ID."
  (flan-connection--dispatch
   connection `(:id ,id :status ("error" "done") :err "the daemon hung up\n")))

(defun flan-connection-ask (connection request callback)
  "On CONNECTION, send REQUEST, and call CALLBACK once, with its replies merged."
  (let (merged)
    (flan-connection-send
     connection request
     (lambda (message)
       (setq merged (append merged message))
       (when (flan-connection-status-p message "done")
         (funcall callback merged))))))

(defun flan-connection-wait (connection request)
  "On CONNECTION, send REQUEST and return its replies merged, if they come soon.
Return nil after a second, or as soon as the user types.  This is for
Emacs's interfaces that cannot take a callback."
  (let ((deadline (+ (float-time) 1))
        reply)
    (flan-connection-ask connection request (lambda (merged) (setq reply merged)))
    (while-no-input
      (while (and (not reply) (< (float-time) deadline))
        (accept-process-output (flan-connection-process connection) 0.05)))
    reply))

(defun flan-connection--receive (process bytes)
  "Handle the messages that BYTES complete on the socket PROCESS."
  (dolist (message (with-current-buffer (process-buffer process) (flan-bencode-feed bytes)))
    (flan-connection--dispatch (process-get process 'connection) message)))

(defun flan-connection--dispatch (connection message)
  "Give MESSAGE, which came on CONNECTION, to whoever awaits it."
  (let* ((id (plist-get message :id))
         (callback (gethash id (flan-connection-callbacks connection))))
    (when (flan-connection-status-p message "done")
      (remhash id (flan-connection-callbacks connection)))
    ;; One callback's failure must not lose the messages behind it.
    (with-demoted-errors "Flan: %S"
      (cond (callback (funcall callback message))
            ((plist-get message :stopped) (flan-connection--set-stop connection message))
            (t (run-hook-with-args 'flan-connection-news-functions connection message))))))

(defun flan-connection--set-stop (connection state)
  "Record that the break loop of CONNECTION's program is in STATE."
  (setf (flan-connection-stop connection) (and (eql (plist-get state :stopped) 1) state))
  (force-mode-line-update t)
  (run-hook-with-args 'flan-connection-stop-functions connection))

(provide 'flan-connection)
;;; flan-connection.el ends here
