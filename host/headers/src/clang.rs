//! The part of libclang that is used, behind safe types. All of this crate's `unsafe` is here.
//!
//! Every call passes a handle that libclang gave, and that a lifetime ties to its [`Unit`]. The
//! library is loaded for one thread, and the raw pointers keep the handles on it.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the reason above holds for each")]

use std::ffi::{CStr, CString, OsStr, c_void};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use clang_sys::*;

fn bytes(text: CXString) -> Vec<u8> {
    unsafe {
        let start = clang_getCString(text);
        let bytes =
            if start.is_null() { Vec::new() } else { CStr::from_ptr(start).to_bytes().into() };
        clang_disposeString(text);
        bytes
    }
}

fn string(text: CXString) -> String {
    String::from_utf8_lossy(&bytes(text)).into()
}

pub struct Index(CXIndex);

impl Index {
    pub fn new() -> Result<Self, String> {
        static LIBRARY: OnceLock<Arc<SharedLibrary>> = OnceLock::new();
        let library = match LIBRARY.get() {
            Some(library) => library,
            None => {
                let loaded = load_manually()?;
                LIBRARY.get_or_init(|| Arc::new(loaded))
            }
        };
        set_library(Some(library.clone()));
        unsafe {
            let index = clang_createIndex(0, 0);
            // It has just installed handlers for faults, and a live program needs its own back.
            clang_toggleCrashRecovery(0);
            Ok(Self(index))
        }
    }

    /// Parses the first of `files`, which are paths with their text and need not be on disk.
    pub fn parse(
        &self,
        files: &[(CString, &str)],
        arguments: &[CString],
        options: CXTranslationUnit_Flags,
    ) -> Option<Unit<'_>> {
        let mut unsaved: Vec<_> = files
            .iter()
            .map(|(path, text)| CXUnsavedFile {
                Filename: path.as_ptr(),
                Contents: text.as_ptr().cast(),
                Length: text.len() as _,
            })
            .collect();
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).collect();
        let raw = unsafe {
            clang_parseTranslationUnit(
                self.0,
                files[0].0.as_ptr(),
                arguments.as_ptr(),
                arguments.len() as _,
                unsaved.as_mut_ptr(),
                unsaved.len() as _,
                options,
            )
        };
        (!raw.is_null()).then(|| Unit(raw, PhantomData))
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        unsafe { clang_disposeIndex(self.0) }
    }
}

/// A translation unit.
pub struct Unit<'i>(CXTranslationUnit, PhantomData<&'i Index>);

impl Unit<'_> {
    pub fn top_level(&self) -> Vec<Cursor<'_>> {
        Cursor(unsafe { clang_getTranslationUnitCursor(self.0) }, PhantomData).children()
    }

    pub fn errors(&self) -> Vec<(Location<'_>, String)> {
        let error = |index| unsafe {
            let raw = clang_getDiagnostic(self.0, index);
            let error = (clang_getDiagnosticSeverity(raw) >= CXDiagnostic_Error).then(|| {
                let location = Location::of(clang_getDiagnosticLocation(raw));
                (location, string(clang_getDiagnosticSpelling(raw)))
            });
            clang_disposeDiagnostic(raw);
            error
        };
        (0..unsafe { clang_getNumDiagnostics(self.0) }).filter_map(error).collect()
    }
}

impl Drop for Unit<'_> {
    fn drop(&mut self) {
        unsafe { clang_disposeTranslationUnit(self.0) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct File<'u>(CXFile, PhantomData<&'u ()>);

impl File<'_> {
    fn new(raw: CXFile) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw, PhantomData))
    }

    pub fn path(self) -> PathBuf {
        OsStr::from_bytes(&bytes(unsafe { clang_getFileName(self.0) })).into()
    }
}

/// A place in a file. For what a macro made, it is where the macro was used.
#[derive(Clone, Copy)]
pub struct Location<'u> {
    /// Nothing for what the compiler or its options define.
    pub file: Option<File<'u>>,
    pub line: u32,
    pub column: u32,
    pub offset: usize,
}

impl Location<'_> {
    fn of(raw: CXSourceLocation) -> Self {
        let (mut file, mut line, mut column, mut offset) = (null_mut(), 0, 0, 0);
        unsafe { clang_getExpansionLocation(raw, &mut file, &mut line, &mut column, &mut offset) };
        Self { file: File::new(file), line, column, offset: offset as usize }
    }
}

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

/// A declaration, statement, expression or directive.
#[derive(Clone, Copy)]
pub struct Cursor<'u>(CXCursor, PhantomData<&'u ()>);

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        unsafe { clang_equalCursors(self.0, other.0) != 0 }
    }
}

impl Eq for Cursor<'_> {}

impl Hash for Cursor<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(unsafe { clang_hashCursor(self.0) });
    }
}

/// Adds a cursor to the `Vec` at `list`.
fn gather(list: CXClientData, cursor: CXCursor) {
    unsafe { (*list.cast::<Vec<Cursor<'_>>>()).push(Cursor(cursor, PhantomData)) }
}

impl<'u> Cursor<'u> {
    fn new(raw: CXCursor) -> Option<Self> {
        (unsafe { clang_Cursor_isNull(raw) } == 0).then_some(Self(raw, PhantomData))
    }

    pub fn kind(self) -> CXCursorKind {
        self.0.kind
    }

    pub fn name(self) -> String {
        string(unsafe { clang_getCursorSpelling(self.0) })
    }

    /// The name that the linker knows a function or a variable by.
    pub fn symbol(self) -> String {
        string(unsafe { clang_Cursor_getMangling(self.0) })
    }

    /// The first paragraph of its comment.
    pub fn comment(self) -> String {
        string(unsafe { clang_Cursor_getBriefCommentText(self.0) })
    }

    /// A declaration as C, with its macros expanded.
    pub fn printed(self) -> String {
        string(unsafe { clang_getCursorPrettyPrinted(self.0, null_mut()) })
    }

    pub fn children(self) -> Vec<Self> {
        extern "C" fn visit(
            child: CXCursor,
            _: CXCursor,
            list: CXClientData,
        ) -> CXChildVisitResult {
            gather(list, child);
            CXChildVisit_Continue
        }
        let mut list = Vec::<Self>::new();
        unsafe { clang_visitChildren(self.0, visit, (&raw mut list).cast::<c_void>()) };
        list
    }

    /// The children that are expressions.
    pub fn operands(self) -> Vec<Self> {
        self.children().into_iter().filter(|child| child.is_expression()).collect()
    }

    pub fn is_expression(self) -> bool {
        unsafe { clang_isExpression(self.kind()) != 0 }
    }

    pub fn location(self) -> Location<'u> {
        Location::of(unsafe { clang_getCursorLocation(self.0) })
    }

    /// The bytes of its file that it covers.
    pub fn extent(self) -> Range<usize> {
        unsafe {
            let range = clang_getCursorExtent(self.0);
            Location::of(clang_getRangeStart(range)).offset
                ..Location::of(clang_getRangeEnd(range)).offset
        }
    }

    pub fn tokens(self) -> Vec<String> {
        let (mut tokens, mut count) = (null_mut(), 0);
        unsafe {
            let unit = clang_Cursor_getTranslationUnit(self.0);
            clang_tokenize(unit, clang_getCursorExtent(self.0), &mut tokens, &mut count);
            let spelled = (0..count as usize)
                .map(|index| *tokens.add(index))
                .filter(|&token| clang_getTokenKind(token) != CXToken_Comment)
                .map(|token| string(clang_getTokenSpelling(unit, token)))
                .collect();
            clang_disposeTokens(unit, tokens, count);
            spelled
        }
    }

    pub fn is_function_like_macro(self) -> bool {
        unsafe { clang_Cursor_isMacroFunctionLike(self.0) != 0 }
    }

    pub fn included_file(self) -> Option<File<'u>> {
        File::new(unsafe { clang_getIncludedFile(self.0) })
    }

    pub fn is_in_system_header(self) -> bool {
        unsafe { clang_Location_isInSystemHeader(clang_getCursorLocation(self.0)) != 0 }
    }

    /// The same for every declaration of one thing.
    pub fn canonical(self) -> Self {
        Self(unsafe { clang_getCanonicalCursor(self.0) }, PhantomData)
    }

    pub fn definition(self) -> Option<Self> {
        Self::new(unsafe { clang_getCursorDefinition(self.0) })
    }

    pub fn is_definition(self) -> bool {
        unsafe { clang_isCursorDefinition(self.0) != 0 }
    }

    pub fn referenced(self) -> Option<Self> {
        Self::new(unsafe { clang_getCursorReferenced(self.0) })
    }

    pub fn is_external(self) -> bool {
        unsafe { clang_getCursorLinkage(self.0) == CXLinkage_External }
    }

    pub fn is_static(self) -> bool {
        unsafe { clang_Cursor_getStorageClass(self.0) == CX_SC_Static }
    }

    pub fn is_thread_local(self) -> bool {
        unsafe { clang_getCursorTLSKind(self.0) != CXTLS_None }
    }

    /// Whether it is a struct, union or enum with neither a tag nor a typedef.
    pub fn is_nameless(self) -> bool {
        unsafe { clang_Cursor_isAnonymous(self.0) != 0 }
    }

    /// Whether it is a struct or union whose fields belong to the one around it.
    pub fn is_anonymous_member(self) -> bool {
        unsafe { clang_Cursor_isAnonymousRecordDecl(self.0) != 0 }
    }

    /// A function's parameters, or a call's arguments.
    pub fn arguments(self) -> Vec<Self> {
        let count = unsafe { clang_Cursor_getNumArguments(self.0) }.max(0) as u32;
        (0..count)
            .filter_map(|index| Self::new(unsafe { clang_Cursor_getArgument(self.0, index) }))
            .collect()
    }

    pub fn initialiser(self) -> Option<Self> {
        Self::new(unsafe { clang_Cursor_getVarDeclInitializer(self.0) })
    }

    pub fn c_type(self) -> CType<'u> {
        CType::new(unsafe { clang_getCursorType(self.0) })
    }

    /// The integer type of an enum's declaration.
    pub fn enum_type(self) -> CType<'u> {
        CType::new(unsafe { clang_getEnumDeclIntegerType(self.0) })
    }

    /// The bits of an enum's constant.
    pub fn enum_bits(self) -> u64 {
        unsafe { clang_getEnumConstantDeclValue(self.0) as u64 }
    }

    pub fn bit_offset(self) -> u64 {
        unsafe { clang_Cursor_getOffsetOfField(self.0) as u64 }
    }

    pub fn bit_width(self) -> Option<u64> {
        unsafe {
            (clang_Cursor_isBitField(self.0) != 0)
                .then(|| clang_getFieldDeclBitWidth(self.0) as u64)
        }
    }

    /// An expression's value, whether or not it also has side effects.
    pub fn number(self) -> Option<Number> {
        unsafe {
            let result = clang_Cursor_Evaluate(self.0);
            if result.is_null() {
                return None;
            }
            let number = match clang_EvalResult_getKind(result) {
                CXEval_Int if clang_EvalResult_isUnsignedInt(result) != 0 => {
                    Some(Number::Integer(clang_EvalResult_getAsUnsigned(result).into()))
                }
                CXEval_Int => Some(Number::Integer(clang_EvalResult_getAsLongLong(result).into())),
                CXEval_Float => Some(Number::Float(clang_EvalResult_getAsDouble(result))),
                _ => None,
            };
            clang_EvalResult_dispose(result);
            number
        }
    }

    /// The operand, if this is a conversion that is not written.
    pub fn converted(self) -> Option<Self> {
        if self.kind() != CXCursor_UnexposedExpr {
            return None;
        }
        let same_text = |operand: Self| unsafe {
            clang_equalRanges(clang_getCursorExtent(self.0), clang_getCursorExtent(operand.0)) != 0
        };
        match self.children()[..] {
            [operand] if same_text(operand) => Some(operand),
            _ => None,
        }
    }

    /// The expression inside any parentheses and unwritten conversions.
    pub fn stripped(self) -> Self {
        match self.kind() {
            CXCursor_ParenExpr => self.children().pop().map_or(self, Self::stripped),
            _ => self.converted().map_or(self, Self::stripped),
        }
    }

    /// Whether this cursor, or one inside it, passes the test.
    pub fn holds(self, test: &dyn Fn(Self) -> bool) -> bool {
        test(self) || self.children().into_iter().any(|child| child.holds(test))
    }
}

/// A type with its typedefs resolved.
#[derive(Clone, Copy)]
pub struct CType<'u>(CXType, PhantomData<&'u ()>);

impl<'u> CType<'u> {
    fn new(raw: CXType) -> Self {
        Self(unsafe { clang_getCanonicalType(raw) }, PhantomData)
    }

    pub fn kind(self) -> CXTypeKind {
        self.0.kind
    }

    pub fn spelling(self) -> String {
        string(unsafe { clang_getTypeSpelling(self.0) })
    }

    /// Nothing if the type is incomplete.
    pub fn size(self) -> Option<u64> {
        unsafe { clang_Type_getSizeOf(self.0) }.try_into().ok()
    }

    pub fn align(self) -> Option<u64> {
        unsafe { clang_Type_getAlignOf(self.0) }.try_into().ok()
    }

    pub fn is_const(self) -> bool {
        unsafe { clang_isConstQualifiedType(self.0) != 0 }
    }

    pub fn is_volatile(self) -> bool {
        unsafe { clang_isVolatileQualifiedType(self.0) != 0 }
    }

    pub fn pointee(self) -> Self {
        Self::new(unsafe { clang_getPointeeType(self.0) })
    }

    /// Of an array or a vector.
    pub fn element(self) -> Self {
        Self::new(unsafe { clang_getElementType(self.0) })
    }

    /// How many elements it has; 0 if that is not stated.
    pub fn count(self) -> u64 {
        unsafe { clang_getNumElements(self.0) }.max(0) as u64
    }

    /// What an `_Atomic` type holds.
    pub fn value_type(self) -> Self {
        Self::new(unsafe { clang_Type_getValueType(self.0) })
    }

    pub fn result(self) -> Self {
        Self::new(unsafe { clang_getResultType(self.0) })
    }

    pub fn parameters(self) -> Vec<Self> {
        let count = unsafe { clang_getNumArgTypes(self.0) }.max(0) as u32;
        (0..count).map(|index| Self::new(unsafe { clang_getArgType(self.0, index) })).collect()
    }

    pub fn is_variadic(self) -> bool {
        self.kind() == CXType_FunctionProto && unsafe { clang_isFunctionTypeVariadic(self.0) != 0 }
    }

    pub fn has_c_convention(self) -> bool {
        unsafe { clang_getFunctionTypeCallingConv(self.0) == CXCallingConv_C }
    }

    /// Of a struct, union or enum: the same cursor wherever the type is met.
    pub fn declaration(self) -> Cursor<'u> {
        Cursor(unsafe { clang_getTypeDeclaration(self.0) }, PhantomData).canonical()
    }

    pub fn fields(self) -> Vec<Cursor<'u>> {
        extern "C" fn visit(field: CXCursor, list: CXClientData) -> CXVisitorResult {
            gather(list, field);
            CXVisit_Continue
        }
        let mut list = Vec::<Cursor<'u>>::new();
        unsafe { clang_Type_visitFields(self.0, visit, (&raw mut list).cast::<c_void>()) };
        list
    }
}
