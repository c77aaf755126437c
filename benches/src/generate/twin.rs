//! Text written in Flan and in C at once, so that the two do the same work line for line.

/// The same code in both languages.
#[derive(Clone, Default)]
pub struct Twin {
    pub flan: String,
    pub c: String,
}

/// A [`Twin`] from two format strings.
macro_rules! twin {
    ($flan:literal, $c:literal) => {
        $crate::generate::twin::Twin { flan: format!($flan), c: format!($c) }
    };
}
pub(super) use twin;

impl Twin {
    /// A name or a literal, spelt alike in both.
    pub fn same(text: impl ToString) -> Self {
        Self { flan: text.to_string(), c: text.to_string() }
    }

    /// `self` and `right` under an operator, given as Flan and C spell it.
    pub fn binary(self, (flan, c): (&str, &str), right: Self) -> Self {
        Self {
            flan: format!("({flan} {} {})", self.flan, right.flan),
            c: format!("({} {c} {})", self.c, right.c),
        }
    }

    pub fn call(function: &str, arguments: &[Self]) -> Self {
        let flan: Vec<&str> = arguments.iter().map(|argument| argument.flan.as_str()).collect();
        let c: Vec<&str> = arguments.iter().map(|argument| argument.c.as_str()).collect();
        Self {
            flan: format!("({function} {})", flan.join(" ")),
            c: format!("{function}({})", c.join(", ")),
        }
    }
}

/// A pair of source files being written.
#[derive(Default)]
pub struct TwinWriter {
    pub text: Twin,
    /// How many lines of Flan there are.
    pub lines: usize,
    depth: usize,
}

impl TwinWriter {
    /// Adds a line. A side that is empty gets none.
    pub fn line(&mut self, line: Twin) {
        self.lines += usize::from(!line.flan.is_empty());
        for (file, text) in [(&mut self.text.flan, line.flan), (&mut self.text.c, line.c)] {
            if !text.is_empty() {
                file.push('\n');
                file.extend(std::iter::repeat_n("  ", self.depth));
                file.push_str(&text);
            }
        }
    }

    /// Adds a line that leaves a parenthesis open in Flan and a brace in C.
    pub fn open(&mut self, line: Twin) {
        self.line(line);
        self.depth += 1;
    }

    /// Closes both at the end of the last line, which keeps the files the same length.
    pub fn close(&mut self) {
        self.depth -= 1;
        self.text.flan.push(')');
        self.text.c.push_str(" }");
    }
}
