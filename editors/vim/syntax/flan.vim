" Flan's highlighting.

if exists('b:current_syntax')
  finish
endif

syntax case match
syntax iskeyword @,48-57,192-255,!,#,$,%,&,',*,+,-,.,/,:,<,=,>,?,_

syntax keyword flanDefine defn defn- defmacro defmacro- defextern defextern- defexport
      \ defgeneric defgeneric- defmethod deftest
      \ nextgroup=flanFunction skipwhite
syntax keyword flanDefine defthreadvar defthreadvar-
syntax keyword flanDefine defvar defvar- defconst defconst- defstruct defstruct-
syntax keyword flanDefine defenum defenum- defunion defunion- deftype deftype-
syntax keyword flanInclude import import-c link embed
syntax keyword flanStatement let fn do set update defer return with-arena frame-boundary
syntax keyword flanStatement callback coroutine yield -> ->> += -= *= /= %=
syntax keyword flanConditional if if-let when when-let unless cond match type-case and or
syntax keyword flanRepeat while while-let dotimes for each each-field each-variant break continue
syntax keyword flanException signal error assert handler-bind handler-case restart-case
syntax keyword flanException invoke-restart compile-error
syntax keyword flanConstant true false nil infinity nan pi
syntax keyword flanType i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 bool string

syntax match flanFunction /\k\+/ contained
syntax match flanType /\(\<\|\/\@1<=\)[A-Z$]\k*/
syntax match flanKeyword /\<:\k\+/
syntax match flanNumber /\<[-+]\=\(0x[0-9A-Fa-f_]\+\|0b[01_]\+\|\d[0-9_]*\(\.[0-9_]\+\)\=\([eE][-+]\=\d\+\)\=\)\>/
syntax match flanCharacter /\\\(space\|newline\|tab\|return\|.\)/
syntax match flanQuote /`\|\~@\=\|\<#_/
syntax match flanEscape /\\\([ntr0\\"]\|u{\x\+}\)/ contained
syntax region flanString start=/"/ skip=/\\./ end=/"/ contains=flanEscape,@Spell
syntax keyword flanTodo TODO FIXME contained
syntax match flanComment /;.*\|\%^#!.*/ contains=flanTodo,@Spell

" A string may span any number of lines.
syntax sync fromstart

highlight default link flanDefine Define
highlight default link flanInclude Include
highlight default link flanStatement Statement
highlight default link flanConditional Conditional
highlight default link flanRepeat Repeat
highlight default link flanException Exception
highlight default link flanConstant Constant
highlight default link flanType Type
highlight default link flanFunction Function
highlight default link flanKeyword Identifier
highlight default link flanNumber Number
highlight default link flanCharacter Character
highlight default link flanQuote Special
highlight default link flanEscape SpecialChar
highlight default link flanString String
highlight default link flanTodo Todo
highlight default link flanComment Comment

let b:current_syntax = 'flan'
