;;; flan-syntax.el --- Flan's syntax and highlighting  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; Teaches Emacs to read Flan: what a name, a string and a comment are,
;; which form point is at, and how to colour each.

;;; Code:

(defvar flan-syntax-table
  (let ((table (make-syntax-table)))
    (modify-syntax-entry (cons 128 (max-char)) "w" table)
    (mapc (lambda (char) (modify-syntax-entry char "_" table))
          "!#$%&'*+-./:<=>?^_|")
    (modify-syntax-entry ?@ "_ p" table)
    (modify-syntax-entry ?` "'" table)
    (modify-syntax-entry ?~ "'" table)
    (modify-syntax-entry ?, " " table)
    (modify-syntax-entry ?\; "<" table)
    (modify-syntax-entry ?\n ">" table)
    table)
  "The syntax table of Flan code.")

(defconst flan-syntax-propertize
  (syntax-propertize-rules
   ("\\`\\(#\\)!" (1 "<"))
   ("\\(?:^\\|[][(){}\"`~@, \t]\\)\\(\\(?:#_\\)+\\)" (1 "'")))
  "Marks a `#!' line as a comment, and `#_' as a prefix.")

(defun flan-syntax-setup ()
  "Make the current buffer's text parse as Flan."
  (set-syntax-table flan-syntax-table)
  (setq-local syntax-propertize-function flan-syntax-propertize
              parse-sexp-ignore-comments t
              comment-start ";"
              comment-start-skip ";+ *"
              comment-add 1
              comment-column 0
              comment-use-syntax t))

;;;; Finding forms

(defun flan-syntax-skip-blank ()
  "Move forward over white space and comments."
  (forward-comment (buffer-size)))

(defun flan-syntax-name-at-point ()
  "Return the name that point is in or just after, or nil.
There is none in a string or a comment."
  (unless (nth 8 (syntax-ppss))
    (thing-at-point 'symbol t)))

(defun flan-syntax--form-from (start)
  "Return the bounds of the form at START, with its prefixes."
  (save-excursion
    (goto-char start)
    (backward-prefix-chars)
    (condition-case nil
        (cons (point) (progn (forward-sexp) (point)))
      (scan-error (user-error "This form's brackets do not balance")))))

(defun flan-syntax-form-before-point ()
  "Return the bounds of the form that point is after."
  (flan-syntax--form-from
   (or (ignore-error scan-error (scan-sexps (point) -1))
       (user-error "There is no form before point"))))

(defun flan-syntax-list-at-point ()
  "Return the bounds of the list that point is before, after or else inside."
  (cond ((eq (char-after) ?\() (flan-syntax--form-from (point)))
        ((eq (char-before) ?\)) (flan-syntax-form-before-point))
        (t (flan-syntax--form-from
            (or (nth 1 (syntax-ppss)) (user-error "There is no list at point"))))))

(defun flan-syntax-top-level-form ()
  "Return the bounds of the top-level form around, at or before point."
  (let ((outermost (car (nth 9 (syntax-ppss)))))
    (cond (outermost (flan-syntax--form-from outermost))
          ((and (looking-at-p "\\s(") (not (nth 8 (syntax-ppss))))
           (flan-syntax--form-from (point)))
          (t (save-excursion
               (goto-char (or (nth 8 (syntax-ppss)) (point)))
               (flan-syntax-form-before-point))))))

;;;; Highlighting

(defconst flan-syntax-special-forms
  '("->" "->>" "and" "break" "cond" "continue" "defer" "do" "dotimes" "each"
    "fn" "for" "frame-boundary" "handler-bind" "handler-case" "if" "if-let"
    "invoke-restart" "let" "match" "or" "restart-case" "return" "set" "unless"
    "each-field" "each-variant" "type-case" "callback" "coroutine" "yield"
    "update" "when" "when-let" "while" "while-let" "with-arena"
    "+=" "-=" "*=" "/=" "%=")
  "The built-in forms that bind, assign or change the flow of control.")

(defconst flan-syntax--name "\\(?:\\sw\\|\\s_\\)+"
  "Matches a name.")

(defun flan-syntax--definition (&rest heads)
  "Return a regexp for a definition with one of HEADS.
Group 1 is the head, and group 2 is the name if there is one yet."
  (concat "(\\(" (regexp-opt heads) "-?\\)\\_>[ \t]*(?\\(" flan-syntax--name "\\)?"))

(defconst flan-syntax--functions
  (flan-syntax--definition "defn" "defgeneric" "defmethod" "defmacro" "defextern" "defexport"
                           "deftest"))
(defconst flan-syntax--globals (flan-syntax--definition "defvar" "defthreadvar" "defconst"))
(defconst flan-syntax--types
  (flan-syntax--definition "defstruct" "defenum" "defunion" "deftype"))

(defconst flan-syntax-imenu
  (mapcar (lambda (entry) (list (car entry) (concat "^" (cdr entry)) 2))
          `((nil . ,flan-syntax--functions)
            ("Globals" . ,flan-syntax--globals)
            ("Types" . ,flan-syntax--types)))
  "The value of `imenu-generic-expression' for Flan.")

(defun flan-syntax--match-dropped (limit)
  "Match the next form before LIMIT that `#_' drops."
  (let (end)
    (while (and (not end) (search-forward "#_" limit t))
      (let ((start (match-beginning 0)))
        (when (and (eq (syntax-class (syntax-after start)) (car (string-to-syntax "'")))
                   (not (nth 8 (syntax-ppss))))
          (setq end (ignore-error scan-error (scan-sexps start 1)))
          (set-match-data (list start (or end start))))))
    (and end (goto-char end))))

(defconst flan-syntax--keywords
  `((,flan-syntax--functions (1 font-lock-keyword-face) (2 font-lock-function-name-face nil t))
    (,flan-syntax--globals (1 font-lock-keyword-face) (2 font-lock-variable-name-face nil t))
    (,flan-syntax--types (1 font-lock-keyword-face) (2 font-lock-type-face nil t))
    (,(concat "(" (regexp-opt `("import" "import-c" "link" "embed" ,@flan-syntax-special-forms) t) "\\_>")
     (1 font-lock-keyword-face))
    ("(\\(error\\|signal\\|assert\\|macro-error\\|compile-error\\)\\_>" (1 font-lock-warning-face))
    ("\\\\\\(?:[[:alnum:]]+\\|.\\)" (0 font-lock-string-face))
    (,(concat "\\_<:" flan-syntax--name) (0 font-lock-builtin-face))
    (,(regexp-opt '("true" "false" "nil" "infinity" "nan" "pi") 'symbols)
     (0 font-lock-constant-face))
    ("\\_<\\([iu]\\(8\\|16\\|32\\|64\\)\\|f32\\|f64\\|bool\\|string\\)\\_>"
     (0 font-lock-type-face))
    (,(concat "\\_<\\(?:" flan-syntax--name "/\\)?\\([$[:upper:]]\\(?:\\sw\\|\\s_\\)*\\)")
     (1 font-lock-type-face))
    (flan-syntax--match-dropped (0 font-lock-comment-face t)))
  "What font-lock highlights, besides strings and comments.")

(defun flan-syntax--face (state)
  "Return the face of the string or comment that the parser's STATE is in."
  (cond ((not (nth 3 state)) font-lock-comment-face)
        ((and (nth 1 state)
              (save-excursion
                (goto-char (nth 1 state))
                (and (looking-at (concat "(def\\(?:n\\|macro\\|generic\\|method\\|test\\)-?[ \t]+"
                                         flan-syntax--name "[ \t\n]+"))
                     (= (match-end 0) (nth 8 state)))))
         font-lock-doc-face)
        (t font-lock-string-face)))

(defconst flan-syntax-font-lock
  '(flan-syntax--keywords
    nil nil nil nil
    (font-lock-syntactic-face-function . flan-syntax--face)
    (font-lock-multiline . t))
  "The value of `font-lock-defaults' for Flan.")

(provide 'flan-syntax)
;;; flan-syntax.el ends here
