;;; flan-editing-test.el --- What flan-mode does with no daemon  -*- lexical-binding: t; -*-

;;; Commentary:

;; `cargo test --test editors' runs these, with `flan-program' set.

;;; Code:

(require 'ert)
(require 'flan-mode)
(require 'imenu)

(defmacro flan-test-with-text (text &rest body)
  "Run BODY in a Flan buffer of TEXT, with point in place of its `|'."
  (declare (indent 1))
  `(with-temp-buffer
     (insert ,text)
     (flan-mode)
     (goto-char (point-min))
     (when (search-forward "|" nil t)
       (delete-char -1))
     ,@body))

(defun flan-test-indent-files ()
  "Indent each file named on the command line afresh, from the left margin."
  (dolist (file command-line-args-left)
    (with-temp-file file
      (insert-file-contents file)
      (flan-mode)
      (while (not (eobp))
        (unless (nth 3 (syntax-ppss))
          (delete-horizontal-space))
        (forward-line))
      (indent-region (point-min) (point-max))))
  (setq command-line-args-left nil))

(ert-deftest flan-highlights ()
  (flan-test-with-text "#!/bin/flan (
(defn- größe \"Doc.\" [p (Ptr $t) e sdl/Event] i64 ; note
  (when true (f :key \\\" \"text\" #_(gone 1) kept a#_b whenever)))
(defstruct (pair $a) [])
(defvar lives u8)"
    (font-lock-ensure)
    (pcase-dolist (`(,text . ,face)
                   '(("/bin" . comment) ("defn-" . keyword) ("größe" . function-name)
                     ("Doc" . doc) ("Ptr" . type) ("$t" . type) ("sdl") ("Event" . type)
                     ("i64" . type) ("note" . comment) ("when" . keyword) ("true" . constant)
                     (":key" . builtin) ("\\\"" . string) ("text" . string) ("gone" . comment)
                     ("kept") ("#_b") ("whenever") ("pair" . type) ("lives" . variable-name)))
      (search-forward text)
      (should (equal (cons text (get-text-property (1- (point)) 'face))
                     (cons text (and face (intern (format "font-lock-%s-face" face)))))))))

(ert-deftest flan-lists-definitions ()
  (flan-test-with-text "(defn f [] ())\n(defvar- v i64)\n(defenum (Tree $t) Leaf)\n"
    (let ((index (imenu--make-index-alist)))
      (should (assoc "f" index))
      (should (assoc "v" (assoc "Globals" index)))
      (should (assoc "Tree" (assoc "Types" index))))))

(ert-deftest flan-indents-unfinished-code ()
  (pcase-dolist (`(,text . ,column)
                 '(("(defn f [] ()|" . 2) ("(call 1|" . 6) ("(|" . 1) ("(let [a 1|" . 6)
                   ("(handler-case|" . 2) ("(f \"open|" . 0) ("(f `|" . 3) ("(f))|" . 0)
                   ("(defmacro m [a & body])\n(m 1|" . 2)))
    (flan-test-with-text text
      (newline-and-indent)
      (should (equal (cons text (current-column)) (cons text column))))))

(ert-deftest flan-finds-the-top-level-form ()
  (dolist (text '("(a)\n(b \\) (c|))\n(d)" "(a)\n|(b \\) (c))\n(d)" "(b \\) (c))|\n(d)"
                  "(b \\) (c)) ; (no|te)\n(d)"))
    (flan-test-with-text text
      (let ((bounds (flan-syntax-top-level-form)))
        (should (equal (buffer-substring (car bounds) (cdr bounds)) "(b \\) (c))")))))
  (flan-test-with-text "(a (b|)"
    (should-error (flan-syntax-top-level-form) :type 'user-error)))

(ert-deftest flan-formats-the-buffer ()
  (flan-test-with-text "( f  \"é\"\nma|rk )"
    (flan-format-buffer)
    (should (equal (buffer-string) "(f \"é\"\n   mark)\n"))
    (should (looking-at-p "rk)")))
  (flan-test-with-text "(f  1"
    (should (string-search "not closed" (cadr (should-error (flan-format-buffer)))))
    (should (equal (buffer-string) "(f  1"))))

(ert-deftest flan-encodes-sorted-keys-and-bytes ()
  (should (equal (flan-bencode '(:op "é" :absent nil :line 3)) "d4:linei3e2:op2:\303\251e")))

(ert-deftest flan-decodes-however-the-bytes-are-split ()
  (let ((bytes "d1:ali-12e0:de2:\303\251e1:bd1:c10:0123456789eed1:ai1ee"))
    (dolist (size '(1 2 3 7 100))
      (with-temp-buffer
        (set-buffer-multibyte nil)
        (should (equal (mapcan #'flan-bencode-feed (seq-partition bytes size))
                       '((:a (-12 "" nil "é") :b (:c "0123456789")) (:a 1))))))))

(ert-deftest flan-says-when-nothing-runs ()
  (flan-test-with-text "(+ 1 2)|"
    (should (string-search "C-c C-j" (cadr (should-error (flan-eval-last-sexp)))))
    (should-not (flan-lookup-completion-at-point))
    (should-not (flan-lookup-eldoc #'ignore))))

;;; flan-editing-test.el ends here
