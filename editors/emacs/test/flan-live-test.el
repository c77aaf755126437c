;;; flan-live-test.el --- Tests of flan-mode against real daemons  -*- lexical-binding: t; -*-

;;; Commentary:

;; `cargo test --test editors' runs these once for each backend, with
;; `flan-program' and `flan-dev-arguments' set.  Each has its own daemon.

;;; Code:

(require 'ert)
(require 'flan-mode)

(defconst flan-test--program "(import geo \"geometry.flan\")
(defstruct Missing [path string])
(defvar total i64)
(defvar wanted string)

(defmacro twice [form] `(do ~form ~form))

(defn scale \"Multiply.\" [value i64 factor i64] i64 (* value factor))

(defn fetch [path string] i64
  (let [tries 3]
    (restart-case (error (Missing path))
      (use-value [v i64] (+ v tries)))))

(defn frame [] ()
  (let [path wanted]
    (set wanted \"\")
    (when (!= path \"\") (set total (fetch path)))))

(defn main [] ()
  (println \"started\")
  (while true (frame) (sleep-ms 1) (frame-boundary)))
")

(defmacro flan-test-until (form)
  "Wait until FORM is not nil, and return its value."
  `(let ((deadline (+ (float-time) 60))
         value)
     (while (not (setq value ,form))
       (when (> (float-time) deadline)
         (ert-fail (list "waited in vain until" ',form)))
       (accept-process-output nil 0.005))
     value))

(defun flan-test--in-project (action)
  "Call ACTION in the buffer of a new project's main file, and then clean up."
  (let ((default-directory (file-name-as-directory (make-temp-file "flan é " t)))
        (old-buffers (buffer-list))
        (debug-on-error t))
    (write-region flan-test--program nil "main.flan" nil 'quiet)
    (write-region "; Shapes.\n(defn area [side i64] i64 (square side))
(defn- square [n i64] i64 (* n n))\n" nil "geometry.flan" nil 'quiet)
    (unwind-protect
        (save-current-buffer
          (find-file "main.flan")
          (funcall action))
      (mapc #'flan-connection-close flan-connection--all)
      (let ((kill-buffer-query-functions nil))
        (dolist (buffer (seq-difference (buffer-list) old-buffers))
          (when (buffer-live-p buffer)
            (with-current-buffer buffer (set-buffer-modified-p nil))
            (kill-buffer buffer))))
      (delete-other-windows))))

(defmacro flan-test-live (name &rest body)
  "Define the test NAME, to run BODY in the buffer of a live program."
  (declare (indent 1))
  `(ert-deftest ,name ()
     (flan-test--in-project
      (lambda ()
        (flan-test--press "C-c C-j")
        (flan-test-until (and (flan-connection-current)
                              (flan-connection-backend (flan-connection-current))))
        (goto-char (point-max))
        ,@body))))

(defun flan-test--press (keys)
  "Type KEYS in the current buffer."
  (switch-to-buffer (current-buffer))
  (execute-kbd-macro (kbd keys)))

(defun flan-test--go-after (text)
  "Move to the end of the first TEXT."
  (goto-char (point-min))
  (search-forward text))

(defun flan-test--beside ()
  "Return what is shown beside this buffer's text, or nil."
  (seq-some (lambda (overlay) (overlay-get overlay 'after-string))
            (overlays-in (point-min) (point-max))))

(defun flan-test--answer (keys)
  "Type KEYS, and return what then appears beside the text."
  (flan-test--press keys)
  (flan-test-until (flan-test--beside)))

(defun flan-test--evaluate (code)
  "Type CODE at the end of the buffer, evaluate it, and return what appears."
  (goto-char (point-max))
  (insert "\n" code)
  (flan-test--answer "C-x C-e"))

(defun flan-test--buffer (title)
  "Return the first buffer whose name has TITLE after `flan', or nil."
  (seq-find (lambda (buffer) (string-prefix-p (concat "*flan " title) (buffer-name buffer)))
            (buffer-list)))

(defun flan-test--shows (title text)
  "Wait until the buffer with TITLE has TEXT, and return that buffer."
  (flan-test-until (when-let ((buffer (flan-test--buffer title)))
                     (and (string-search text (with-current-buffer buffer (buffer-string)))
                          buffer))))

(flan-test-live flan-starts-and-quits
  (should (member (concat "--backend=" (string-trim (flan-connection-mode-line) "\\[" "]"))
                  flan-dev-arguments))
  (let ((daemon (get-buffer-process (flan-test--shows "dev" "started"))))
    (should-error (flan-start buffer-file-name) :type 'user-error)
    (flan-test--press "C-c C-q")
    (flan-test-until (not (process-live-p daemon))))
  (should-not (flan-connection-current))
  (should-not (file-exists-p ".flan-dev")))

(ert-deftest flan-shows-why-it-did-not-start ()
  (flan-test--in-project
   (lambda ()
     (flan-start "absent.flan" flan-dev-arguments)
     (flan-test--shows "dev" "cannot read")
     (flan-test-until (get-buffer-window (flan-test--buffer "dev"))))))

(flan-test-live flan-finds-a-daemon-from-a-directory-below
  (flan-connection-close (flan-connection-current))
  (make-directory "below")
  (find-file "below/scratch.flan")
  (should-not (flan-connection-current))
  (should (equal (flan-test--evaluate "(+ 1 2)") " => 3")))

(flan-test-live flan-redefines-and-evaluates
  (flan-test--go-after "(* value factor")
  (insert " 10")
  (should (equal (flan-test--answer "C-c C-c") " => scale"))
  (should (equal (flan-test--evaluate "(scale 2 3)") " => 60"))
  (flan-test--press "C-b")
  (should-not (flan-test--beside))
  (should (equal (flan-test--evaluate "(do (print \"größe\") [\"é\"])") " => [\"é\"]"))
  (flan-test--shows "repl" "größe\nflan> "))

(flan-test-live flan-loads-the-unsaved-buffer
  (flan-test--go-after "(defvar total i64)")
  (insert "(defvar bonus i64 42)")
  (should (equal (flan-test--answer "C-c C-k") " => 10 forms"))
  (should (equal (flan-test--evaluate "bonus") " => 42")))

(flan-test-live flan-works-in-an-imported-file
  (find-file "geometry.flan")
  (flan-test--go-after "(* n n")
  (insert " n")
  (should (equal (flan-test--answer "C-c C-c") " => square"))
  (should (equal (flan-test--evaluate "(area 2)") " => 8"))
  (insert " (squa")
  (completion-at-point)
  (should (looking-back "(square" nil)))

(flan-test-live flan-marks-errors-in-place
  (flan-test--go-after "(let [tries 3]")
  (insert " (print \"größe\"\ttires)")
  (should (string-search "tires" (flan-test--answer "C-c C-c")))
  (flan-test--go-after "\tti")
  (let ((mark (car (overlays-at (point)))))
    (should (equal (buffer-substring (overlay-start mark) (overlay-end mark)) "tires")))
  (flan-test--shows "errors" "`tries`")
  (goto-char (point-min))
  (next-error)
  (should (looking-at-p "tires"))
  (delete-char 5)
  (should-not (flan-test--beside))
  (should (equal (flan-test--answer "C-c C-c") " => fetch"))
  (should-not (flan-test--buffer "errors")))

(flan-test-live flan-marks-a-warning-and-follows-its-hint
  (insert "(defn reset-total [] () (= total 7) (println total))")
  (backward-char 3)
  (flan-test--press "C-c C-c")
  (flan-test--shows "repl" "warning: ")
  (flan-test--press "C-c C-a")
  (should (string-search "() (set total 7) (println" (buffer-string))))

(flan-test-live flan-describes-built-ins-and-opens-the-prelude
  (flan-test-until (ignore-error user-error (flan-doc "dotimes") t))
  (with-current-buffer "*flan doc*"
    (should (string-search "Counts from 0" (buffer-string))))
  (let* ((found (flan-test-until (ignore-error user-error (xref-backend-definitions 'flan "push"))))
         (marker (xref-location-marker (xref-item-location (car found)))))
    (set-buffer (marker-buffer marker))
    (goto-char marker)
    (should (looking-at-p "(defn push"))))

(flan-test-live flan-marks-a-failure-in-a-buffer-with-no-file
  (set-buffer (generate-new-buffer "notes"))
  (flan-mode)
  (should (string-search "DivideByZero" (flan-test--evaluate "  (+ 1 (/ 1 total))")))
  (flan-test--go-after "(+ 1 ")
  (should (overlays-at (point))))

(flan-test-live flan-expands-macros
  (insert "(twice (println 1))")
  (flan-test--press "C-c RET")
  (flan-test--shows "expansion" "(do (println 1) (println 1))")
  (insert "\n(defn f [] () (twice (f)))")
  (flan-test--press "C-c RET")
  (flan-test--shows "expansion" "(defn f [] () (do (f) (f)))")
  (insert "  (twice)")
  (flan-test--answer "C-c RET")
  (should (overlays-at (- (point) 2))))

(flan-test-live flan-completes
  (pcase-dolist (`(,typed . ,name) '(("sca" . "scale") ("geo/a" . "geo/area")))
    (insert " (" typed)
    (completion-at-point)
    (should (looking-back (concat "(" name) nil))))

(flan-test-live flan-highlights-only-real-special-forms
  (let ((names (flan-lookup--candidates (flan-connection-current) "")))
    (should-not (seq-difference flan-syntax-special-forms names))))

(flan-test-live flan-documents-the-call-around-point
  (insert "(scale 1 loc")
  (let (answer)
    (should (flan-lookup-eldoc (lambda (&rest arguments) (setq answer arguments))))
    (pcase-let ((`(,text . ,keys) (flan-test-until answer)))
      (should (equal text "[value i64 factor i64] i64  Multiply."))
      (should (equal (plist-get keys :thing) "scale"))
      (should (equal (text-property-not-all 0 (length text) 'face nil text) 11)))))

(flan-test-live flan-goes-to-a-definition
  (insert "(geo/area")
  (flan-test--press "M-.")
  (should (equal (file-name-nondirectory buffer-file-name) "geometry.flan"))
  (should (looking-at-p "(defn area")))

(flan-test-live flan-has-a-repl
  (flan-test--press "C-c C-z")
  (insert "(do (print \"(\\\"\")")
  (flan-test--press "RET")
  (should (equal (current-column) 10))
  (insert "(scale 2 3))")
  (flan-test--press "RET")
  (insert "(sca")
  (flan-test--shows "repl" "(scale 2 3))\n(\"\n6\nflan> (sca")
  (flan-test--press "TAB SPC 1 SPC nope) RET")
  (flan-test--shows "repl" "(scale 1 nope)\nerror: ")
  (flan-test--press "(read-line) RET")
  (flan-test-until flan-repl--is-reading)
  (flan-test--press "(typed RET")
  (flan-test--shows "repl" "(Some \"(typed\")\n")
  (flan-test--press "(read-line) RET")
  (flan-test-until flan-repl--is-reading)
  (flan-test--press "C-c C-d")
  (flan-test--shows "repl" "None\n"))

(flan-test-live flan-does-not-wait-for-an-endless-evaluation
  (insert "(do (println \"looping\") (while true))")
  (flan-test--press "C-x C-e")
  (flan-test--shows "repl" "looping")
  (flan-test--press "C-c C-b")
  (flan-test--shows "repl" "interrupted")
  (should (equal (flan-test--evaluate "(+ 1 2)") " => 3")))

(flan-test-live flan-does-not-wait-for-a-frozen-daemon
  (let ((daemon (get-buffer-process (flan-test--buffer "dev"))))
    (signal-process daemon 'STOP)
    (unwind-protect
        (progn (flan-test-until (eq (process-status daemon) 'stop))
               (insert "(scale 1 2)")
               (flan-test--press "C-x C-e")
               (backward-char)
               (should (flan-lookup-eldoc #'ignore))
               (should-not (flan-lookup--candidates (flan-connection-current) "sca")))
      (signal-process daemon 'KILL))
    (flan-test--shows "errors" "the daemon hung up")
    (flan-test-until (eq (process-status daemon) 'signal))
    (should-not (flan-connection-current))
    (should (string-search "No Flan daemon answers" (cadr (should-error (flan-eval-defun)))))))

(flan-test-live flan-has-a-break-buffer
  (let ((source (current-buffer)))
    (flan-test--evaluate "(set wanted \"a.png\")")
    (should (get-buffer-window (flan-test--shows "break" "tries i64 = 3")))
    (should (eq (window-buffer) (flan-test--buffer "break")))
    (should (equal (flan-connection-mode-line) "[stopped]"))
    (flan-test--press "C-c C-s")
    (should (looking-at-p "Stopped: (Missing {:path \"a.png\"})"))
    (flan-test--go-after "1: fram")
    (flan-test--press "TAB")
    (flan-test--shows "break" "frame  main.flan:18\n       path string = \"a.png\"")
    (flan-test--press "TAB")
    (should (looking-at-p "  1: frame  main.flan:18\n  2: main"))
    (flan-test--press "RET")
    (should (eq (current-buffer) source))
    (should (looking-at-p "(fetch path)"))
    (flan-test--press "C-c C-s 0 (+ SPC 4 SPC 5) RET")
    (flan-test-until (not (flan-test--buffer "break")))
    (set-buffer source)
    (should (equal (flan-test--evaluate "total") " => 12"))))

(flan-test-live flan-interrupts-the-program-and-restarts-main
  (flan-test--evaluate "(set total 7)")
  (flan-test--press "C-c C-b")
  (with-current-buffer (flan-test--shows "break" "continue")
    (flan-test--go-after ": conti")
    (flan-test--press "RET"))
  (flan-test-until (not (flan-test--buffer "break")))
  (flan-restart-main)
  (flan-test--shows "dev" "resumed\nstarted")
  (flan-test--go-after "\"started")
  (insert " again")
  (flan-test--answer "C-u C-c C-c")
  (flan-test--shows "dev" "started again")
  (should (equal (flan-test--evaluate "total") " => 7")))

(flan-test-live flan-lists-threads-and-switches-among-them
  (let ((source (current-buffer)))
    (flan-test--evaluate "(import thread \"std:thread\")")
    (flan-test--evaluate "(defthreadvar mine i64)")
    (flan-test--evaluate "(defn work [n i64] () (set mine n) (set total (fetch \"b.png\")))")
    (flan-test--evaluate "(thread/spawn work 5)")
    (flan-test--shows "break" "  1: main  paused  main  main.flan:")
    (flan-test--shows "break" "* 2: work  (Missing {:path \"b.png\"})  fetch  main.flan:")
    (should (equal (flan-test--evaluate "mine") " => 5"))
    (flan-test--press "C-c C-s")
    (flan-test--shows "break" "tries i64 = 3")
    (flan-test--go-after "  1: mai")
    (flan-test--press "RET")
    (flan-test--shows "break" "* 1: main")
    (with-current-buffer source
      (should (equal (flan-test--evaluate "mine") " => 0")))
    (set-buffer (flan-test--buffer "break"))
    (flan-test--press "t 2 RET")
    (flan-test--shows "break" "0: use-value")
    (flan-test--press "0 1 RET")
    (flan-test-until (not (flan-test--buffer "break")))
    (set-buffer source)
    (flan-test-until (equal (flan-test--evaluate "total") " => 4"))))

(flan-test-live flan-evaluates-and-assigns-in-a-frame
  (let ((source (current-buffer)))
    (flan-test--evaluate "(set wanted \"a.png\")")
    (set-buffer (flan-test--shows "break" "tries i64 = 3"))
    (flan-test--press "e (set SPC tries SPC (len SPC path)) RET")
    (flan-test--shows "break" "tries i64 = 5")
    (flan-test--go-after "   pat")
    (flan-test--press "RET")
    (flan-test--shows "inspect" "string = \"a.png\"")
    (flan-repl)
    (insert "(* tries 1111)")
    (flan-test--press "RET")
    (flan-test--shows "repl" "5555")
    (set-buffer (flan-test--buffer "break"))
    (flan-test--press "0 100 RET")
    (flan-test-until (not (flan-test--buffer "break")))
    (set-buffer source)
    (flan-test-until (equal (flan-test--evaluate "total") " => 105"))))

(flan-test-live flan-inspects-a-value
  (flan-test--evaluate "(defvar rows (Array 60 (Option Missing)))")
  (flan-test--evaluate "(set (at rows 55) (Some (Missing \"x\")))")
  (flan-inspect "rows")
  (set-buffer (flan-test--shows "inspect" "and 10 more"))
  (flan-test--go-after "and 10 m")
  (flan-test--press "RET")
  (flan-test--shows "inspect" "  55 (Option Missing) = (Some")
  (flan-test--go-after "\n  5")
  (search-forward "\n  55")
  (backward-char)
  (flan-test--press "RET")
  (flan-test--shows "inspect" "rows > 55\n")
  (flan-test--press "l")
  (flan-test--shows "inspect" "rows\n(Array 60"))

(flan-test-live flan-traces-and-watches
  (let ((source (current-buffer)))
    (flan-test--press "C-c M-t scale RET")
    (flan-test--evaluate "(defn frame [] () (when (= total 0) (set total (scale 2 3))))")
    (flan-test--shows "repl" "(scale 2 3)\nscale => 6\n")
    (flan-test--press "C-c M-w (* SPC total SPC 2) RET")
    (flan-test--shows "watch" "(* total 2) => 12\n")
    (flan-test--evaluate "(set total 50)")
    (set-buffer (flan-test--shows "watch" "(* total 2) => 100\n"))
    (should (= (count-lines (point-min) (point-max)) 1))
    (goto-char (point-min))
    (flan-test--press "d")
    (set-buffer source)
    (flan-test--evaluate "(set total 60)")
    (flan-test--evaluate "total")
    (should (= (buffer-size (flan-test--buffer "watch")) 0))))

(flan-test-live flan-runs-the-test-at-point
  (insert "(deftest scales (assert (= (scale 2 3) 7)))")
  (backward-char 3)
  (flan-test--press "C-c C-t")
  (with-current-buffer (flan-test--shows "tests" "0 passed, 1 failed")
    (should (string-search "left: 6" (buffer-string)))
    (should (string-search "--> " (buffer-string)))))

;;; flan-live-test.el ends here
