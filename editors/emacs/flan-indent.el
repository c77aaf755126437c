;;; flan-indent.el --- Indentation of Flan code  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; The same rules as `flan fmt', whose own are in host/format/src/indent.rs.
;; A line's column depends on the style of the bracket around it, and on
;; the items that follow that bracket before the first line break.

;;; Code:

(eval-when-compile (require 'rx))
(require 'flan-syntax)

(defconst flan-indent--deepest 200
  "No line is indented further.")

(defvar flan-indent--macros 'unknown
  "The value of `flan-indent--body-macros', while a region is indented.")

(defun flan-indent--body-macros ()
  "Return the names of this buffer's macros whose parameters end in `& body'."
  (save-excursion
    (save-restriction
      (widen)
      (goto-char (point-min))
      (let (names)
        (while (re-search-forward "^(defmacro-?[ \t\n]+\\(\\(?:\\sw\\|\\s_\\)+\\)" nil t)
          (let ((name (match-string-no-properties 1)))
            (flan-syntax-skip-blank)
            (when (eq (char-after) ?\")
              (ignore-error scan-error (forward-sexp))
              (flan-syntax-skip-blank))
            (when (looking-at-p "\\[[^]]*&[ \t\n]+body[ \t\n]*]")
              (push name names))))
        names))))

(defun flan-indent--head (open)
  "Return the name that follows the bracket at OPEN, or an empty string."
  (goto-char (1+ open))
  (flan-syntax-skip-blank)
  (buffer-substring-no-properties (point) (progn (skip-syntax-forward "w_") (point))))

(defun flan-indent--head-style (head)
  "Return the style of a list whose first item is the name HEAD.
A number means that lines start under the first argument, if that many
arguments follow the head without a line break."
  (pcase (substring head (1+ (or (string-search "/" head) -1)))
    ((or "do" "cond" "defer") 1)
    ((or "if" "if-let") 2)
    ((or "handler-case" "restart-case") 'clauses)
    ("handler-bind" 'handler-bind)
    ((or "let" "fn" "when" "unless" "match" "while" "dotimes" "for" "each" "parallel-for"
         "type-case" "callback")
     'body)
    ((and (rx bos "def") (pred (not (string-prefix-p "default")))) 'body)
    ((rx bos (or "with" "when" "while" "if" "do" "for" "each") "-") 'body)
    (_ (when (eq flan-indent--macros 'unknown)
         (setq flan-indent--macros (flan-indent--body-macros)))
       (if (member head flan-indent--macros) 'body 1))))

(defun flan-indent--first-argument (open)
  "Return the position of the second item after OPEN, past its prefixes."
  (goto-char (1+ open))
  (forward-sexp)
  (flan-syntax-skip-blank)
  (skip-chars-forward "`~@#_")
  (point))

(defun flan-indent--style (opens)
  "Return the style of the innermost bracket of OPENS, which is the first."
  (let* ((open (car opens))
         (outer (and (cdr opens) (flan-indent--style (cdr opens)))))
    (pcase (char-after open)
      (?\( (if (or (eq outer 'handlers)
                   (and (eq outer 'clauses) (> open (flan-indent--first-argument (cadr opens)))))
               'body
             (flan-indent--head-style (flan-indent--head open))))
      ((and ?\[ (guard (eq outer 'handler-bind))
            (guard (= open (flan-indent--first-argument (cadr opens)))))
       'handlers)
      (_ 'data))))

(defun flan-indent--leading-items (open limit)
  "Return where the items start that follow OPEN without a line break between.
Look at no more than three, and none past LIMIT."
  (goto-char (1+ open))
  (flan-syntax-skip-blank)
  (let (starts)
    (while (and (< (point) limit) (< (length starts) 3))
      (push (point) starts)
      (forward-sexp)
      (skip-syntax-forward " ")
      (when (looking-at-p ";\\|$")
        (goto-char limit)))
    (nreverse starts)))

(defun flan-indent--column-at (position)
  "Return the column of POSITION."
  (goto-char position)
  (current-column))

(defun flan-indent--column ()
  "Return the column where this line should start, or nil inside a string."
  (save-excursion
    (let* ((line (progn (forward-line 0) (point)))
           (state (syntax-ppss))
           (open (nth 1 state))
           (case-fold-search nil))
      (cond
       ((nth 3 state) nil)
       ((not open) 0)
       (t (let* ((style (flan-indent--style (reverse (nth 9 state))))
                 (items (unless (memq style '(data handlers))
                          (ignore-error scan-error (flan-indent--leading-items open line)))))
            (min flan-indent--deepest
                 (if (and (numberp style) (> (length items) style))
                     (flan-indent--column-at (cadr items))
                   (+ (flan-indent--column-at open) (if items 2 1))))))))))

(defun flan-indent-line ()
  "Indent the current line as `flan fmt' would."
  (let* ((flan-indent--macros flan-indent--macros)
         (column (flan-indent--column)))
    (cond ((not column) 'noindent)
          ((<= (current-column) (current-indentation)) (indent-line-to column))
          (t (save-excursion (indent-line-to column))))))

(defun flan-indent-region (start end)
  "Indent each line between START and END."
  (let ((flan-indent--macros (flan-indent--body-macros)))
    (indent-region-line-by-line start end)))

(provide 'flan-indent)
;;; flan-indent.el ends here
