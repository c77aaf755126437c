//! The values of numbers, characters and escapes.

use crate::{Integer, Kind};

/// Why a token is malformed, and what to write instead.
pub(crate) struct Malformed {
    pub message: String,
    pub hint: &'static str,
}

pub(crate) fn starts_number(token: &[u8]) -> bool {
    matches!(token, [b'0'..=b'9', ..] | [b'-' | b'+' | b'.', b'0'..=b'9', ..])
}

pub(crate) fn number(token: &str) -> Result<Kind<'static>, Malformed> {
    if let Ok(value) = token.parse::<i64>() {
        return Ok(Kind::Int(value.into()));
    }
    let malformed = || Malformed {
        message: format!("`{token}` is not a number"),
        hint: match token {
            "1+" | "1-" => "one more is (inc x), and one less (dec x)",
            _ => "numbers look like 42, 0xFF, 0b101, 0.5 or 2e-3; a name cannot start with a digit",
        },
    };
    let too_large = |hint| Malformed { message: format!("`{token}` is too large"), hint };

    let plain = if token.contains('_') { &token.replace('_', "") } else { token };
    let unsigned = plain.strip_prefix(['-', '+']).unwrap_or(plain);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (10, unsigned),
    };
    if !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix)) {
        let sign = if plain.starts_with('-') { -1 } else { 1 };
        let magnitude = i128::from_str_radix(digits, radix).ok();
        let value = magnitude.and_then(|magnitude| Integer::new(sign * magnitude));
        return value.map(Kind::Int).ok_or_else(|| too_large("an integer has at most 64 bits"));
    }
    match plain.parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(Kind::Float(value)),
        Ok(_) => Err(too_large("write `infinity` for an infinite float")),
        Err(_) => Err(malformed()),
    }
}

/// The character that `\name` stands for.
pub(crate) fn character(name: &str) -> Result<char, Malformed> {
    let mut characters = name.chars();
    match (name, characters.next(), characters.next()) {
        (_, Some(only), None) => Ok(only),
        ("space", ..) => Ok(' '),
        ("newline", ..) => Ok('\n'),
        ("tab", ..) => Ok('\t'),
        ("return", ..) => Ok('\r'),
        _ => Err(Malformed {
            message: format!("`\\{name}` is not a character"),
            hint: r"write one character, as in \a, or \space, \newline, \tab or \return",
        }),
    }
}

/// The character that the text after a backslash in a string stands for, and that text's length.
pub(crate) fn escape(rest: &str) -> Result<(char, usize), Malformed> {
    let simple = match rest.chars().next().unwrap_or(' ') {
        'n' => '\n',
        't' => '\t',
        'r' => '\r',
        '0' => '\0',
        '\\' => '\\',
        '"' => '"',
        'u' => {
            return code_point(rest).ok_or(Malformed {
                message: "this is not a Unicode escape".into(),
                hint: r"write a code point in hexadecimal between braces, as in \u{1F600}",
            });
        }
        other => {
            return Err(Malformed {
                message: format!("`\\{}` is not an escape", other.escape_debug()),
                hint: r#"the escapes are \n \t \r \0 \\ \" and \u{1F600}"#,
            });
        }
    };
    Ok((simple, 1))
}

fn code_point(rest: &str) -> Option<(char, usize)> {
    let (digits, _) = rest.strip_prefix("u{")?.split_once('}')?;
    Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, "u{}".len() + digits.len()))
}

/// Refuses a character that looks like punctuation or white space, or cannot be seen.
pub(crate) fn check_name_character(character: char) -> Result<(), Malformed> {
    let (what, hint) = match character {
        '“' | '”' | '„' | '‘' | '’' => {
            ("a curly quote", "strings use the straight quote \"")
        }
        '\u{a0}' | '\u{202f}' => ("a no-break space", "replace it with an ordinary space"),
        '−' | '–' | '—' => ("a typographic dash", "replace it with the hyphen -"),
        '\\' => ("a backslash", r"put a space before a character such as \a"),
        '\0' => ("a NUL byte", "if the file is UTF-16, save it with the UTF-8 encoding"),
        '\u{200b}' | '\u{2060}' | '\u{feff}' | '\u{202a}'..='\u{202e}' => {
            ("an invisible character", "delete it")
        }
        _ if character.is_whitespace() => ("an unusual space", "replace it with an ordinary space"),
        _ if character.is_control() => ("a control character", "delete it"),
        _ => return Ok(()),
    };
    let message = format!("{what} (U+{:04X}) cannot be used in a name", character as u32);
    Err(Malformed { message, hint })
}
