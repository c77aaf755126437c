;;; flan-fix.el --- Applying the fixes of Flan's hints  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; A marked error or warning keeps its fixes, with markers in place of their
;; lines and columns, so that they stay right as other text is edited.

;;; Code:

(require 'flan-connection)

(defun flan-fix--anchor-edit (edit)
  "Return EDIT, from a reply, as its two markers, its old text and its new."
  (let ((start (flan-connection-position edit))
        (end (flan-connection-position (list :line (plist-get edit :end-line)
                                             :column (plist-get edit :end-column)))))
    (list (copy-marker start) (copy-marker end)
          (buffer-substring-no-properties start end) (plist-get edit :text))))

(defun flan-fix-anchor (diagnostic)
  "Return an alist of the titles and edits of DIAGNOSTIC's fixes, in this buffer."
  (save-restriction
    (widen)
    (mapcar (lambda (fix)
              (cons (plist-get fix :title)
                    (mapcar #'flan-fix--anchor-edit (plist-get fix :edits))))
            (plist-get diagnostic :fixes))))

(defun flan-fix--nearest ()
  "Return the mark with fixes that is nearest to point."
  (let ((distance (lambda (mark)
                    (max 0 (- (overlay-start mark) (point)) (- (point) (overlay-end mark)))))
        (marks (seq-filter (lambda (overlay) (overlay-get overlay 'flan-fixes))
                           (overlays-in (point-min) (point-max)))))
    (car (seq-sort-by distance #'< marks))))

(defun flan-fix ()
  "Follow the hint of the marked error or warning that is nearest to point.
Ask which way, if there are several."
  (interactive)
  (let* ((mark (or (flan-fix--nearest) (user-error "Nothing that is marked here has a fix")))
         (fixes (overlay-get mark 'flan-fixes))
         (fix (if (cdr fixes)
                  (assoc (completing-read "Fix: " fixes nil t nil nil (caar fixes)) fixes)
                (car fixes))))
    (save-restriction
      (widen)
      (pcase-dolist (`(,start ,end ,old) (cdr fix))
        (unless (equal (buffer-substring-no-properties start end) old)
          (user-error "That code has changed: send it again")))
      (goto-char (overlay-start mark))
      (mapc #'delete-overlay (overlay-get mark 'flan-errors-pair))
      (save-excursion
        (pcase-dolist (`(,start ,end ,_old ,new) (reverse (cdr fix)))
          (goto-char start)
          (delete-region start end)
          (insert new))))
    (message "%s" (car fix))))

(provide 'flan-fix)
;;; flan-fix.el ends here
