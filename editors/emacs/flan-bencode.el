;;; flan-bencode.el --- The encoding of nREPL's messages  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; A dictionary is a plist with keywords as its keys, and text is UTF-8.
;; Decoding takes up where it left off, so a long message costs the same
;; however many pieces it comes in.

;;; Code:

(require 'cl-lib)

(defun flan-bencode--text (text)
  "Return the bytes that encode TEXT."
  (let ((bytes (encode-coding-string text 'utf-8-unix)))
    (concat (number-to-string (length bytes)) ":" bytes)))

(defun flan-bencode (message)
  "Return the bytes that encode MESSAGE, a plist of strings and integers.
A key whose value is nil is left out."
  (let ((entries (cl-loop for (key value) on message by #'cddr
                          when value collect (cons (substring (symbol-name key) 1) value))))
    (concat "d"
            (mapconcat (pcase-lambda (`(,key . ,value))
                         (concat (flan-bencode--text key)
                                 (if (integerp value)
                                     (format "i%de" value)
                                   (flan-bencode--text value))))
                       (cl-sort entries #'string< :key #'car)
                       "")
            "e")))

(defvar-local flan-bencode--open nil
  "The lists and dictionaries that have begun, innermost first.
Each is its opening character, then its items so far, last first.")

(defun flan-bencode--close ()
  "Return the innermost open list or dictionary, which has ended."
  (pcase (pop flan-bencode--open)
    (`(?l . ,items) (nreverse items))
    (`(?d . ,items) (cl-loop for (key value) on (nreverse items) by #'cddr
                             nconc (list (intern (concat ":" key)) value)))
    (_ (error "This is not bencode"))))

(defun flan-bencode--next ()
  "Read up to the end of the next value, or throw `incomplete'."
  (while (memq (char-after) '(?l ?d))
    (push (list (char-after)) flan-bencode--open)
    (forward-char))
  (cond ((eq (char-after) ?e)
         (forward-char)
         (flan-bencode--close))
        ((looking-at "i\\(-?[0-9]+\\)e")
         (goto-char (match-end 0))
         (string-to-number (match-string 1)))
        ((looking-at "\\([0-9]+\\):")
         (let* ((start (match-end 0))
                (end (+ start (string-to-number (match-string 1)))))
           (when (> end (point-max))
             (throw 'incomplete nil))
           (goto-char end)
           (decode-coding-string (buffer-substring start end) 'utf-8-unix)))
        ((looking-at-p "i?-?[0-9]*\\'") (throw 'incomplete nil))
        (t (error "This is not bencode"))))

(defun flan-bencode-feed (bytes)
  "Take the next BYTES of a stream, and return the messages that they complete.
The current buffer, which must be unibyte, holds what is left over."
  (goto-char (point-max))
  (insert bytes)
  (goto-char (point-min))
  (let (messages)
    (catch 'incomplete
      (while t
        (let ((value (flan-bencode--next)))
          (if flan-bencode--open
              (push value (cdar flan-bencode--open))
            (push value messages)))))
    (delete-region (point-min) (point))
    (nreverse messages)))

(provide 'flan-bencode)
;;; flan-bencode.el ends here
