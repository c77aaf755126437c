" Flan's comments, names and rough indentation. `flan fmt` has the exact rules.

if exists('b:did_ftplugin')
  finish
endif
let b:did_ftplugin = 1

setlocal comments=:;;;,:;;,:; commentstring=;\ %s
setlocal iskeyword=@,48-57,192-255,!,#,$,%,&,*,+,-,/,<,=,>,?,_
setlocal lisp autoindent expandtab
setlocal lispwords=defn,defn-,defmacro,defmacro-,defvar,defthreadvar,defconst,defstruct,defenum,defunion
setlocal lispwords+=defexport
setlocal lispwords+=deftype,defextern,let,fn,if,if-let,when,when-let,unless,match,while,while-let,dotimes
setlocal lispwords+=for,each,handler-bind,handler-case,restart-case,with-arena
setlocal lispwords+=deftest,defgeneric,defmethod,each-field,each-variant,type-case,callback

let b:undo_ftplugin = 'setlocal comments< commentstring< iskeyword< lisp< autoindent< expandtab< lispwords<'
