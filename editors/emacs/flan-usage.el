;;; flan-usage.el --- A live Flan program's memory and time  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; `flan-heap' and `flan-profile' show what the commands of those names
;; print.  In their buffers `g' asks again, and each place is a link.

;;; Code:

(require 'button)
(require 'flan-connection)

(define-derived-mode flan-usage-mode special-mode "Flan Usage"
  "Major mode for what a live Flan program has allocated, or spends its time in."
  (setq truncate-lines t))

(defun flan-usage--visit (button)
  "Go to the place of BUTTON."
  (let ((place (button-get button 'place)))
    (pop-to-buffer (find-file-noselect (button-get button 'file)))
    (goto-char (flan-connection-position place))))

(defun flan-usage--link (connection places)
  "Make a link of each of PLACES, from CONNECTION, in this buffer."
  (dolist (place places)
    (goto-char (point-min))
    (when-let (((plist-get place :file))
               (text (format "%s:%d:%d " (plist-get place :file) (plist-get place :line)
                             (plist-get place :column)))
               ((search-forward (concat " " text) nil t))
               (file (flan-connection-file connection place)))
      (make-text-button (- (point) (length text)) (1- (point))
                        'action #'flan-usage--visit 'place place 'file file 'follow-link t))))

(defun flan-usage--show (title request &optional graph)
  "Send REQUEST, and show its answer in the buffer called TITLE.
With GRAPH, write its flame graph to that file."
  (let ((connection (flan-connection-ensure)))
    (flan-connection-ask
     connection request
     (lambda (reply)
       (when-let ((svg (plist-get reply :svg)))
         (let ((coding-system-for-write 'utf-8))
           (write-region svg nil graph)))
       (with-current-buffer (flan-connection-buffer connection title #'flan-usage-mode)
         (let ((inhibit-read-only t))
           (erase-buffer)
           (insert (or (plist-get reply :description) (plist-get reply :err)))
           (flan-usage--link connection (plist-get reply :places)))
         (goto-char (point-min))
         (setq-local revert-buffer-function
                     (lambda (&rest _) (flan-usage--show title request graph)))
         (display-buffer (current-buffer)))))))

(defun flan-heap ()
  "Show the program's live blocks, and their growth since it was last asked."
  (interactive)
  (flan-usage--show "heap" '(:op "heap")))

(defun flan-profile (&optional seconds graph)
  "Sample the program for SECONDS, and show its time by function.
With GRAPH, also draw a flame graph in that file.  A prefix argument
asks for both."
  (interactive
   (when current-prefix-arg
     (list (read-number "Seconds: " 3)
           (expand-file-name (read-file-name "Flame graph: " nil nil nil "profile.svg")))))
  (message "Sampling...")
  (flan-usage--show "profile"
                    (list :op "profile" :seconds (and seconds (number-to-string seconds))
                          :svg (and graph 1))
                    graph))

(provide 'flan-usage)
;;; flan-usage.el ends here
