//! What it makes of particular texts.

use flan_format::format;

#[track_caller]
fn check(text: &str, expected: &str) {
    assert_eq!(format(text).expect("it reads"), expected);
}

#[test]
fn restores_every_style() {
    let styled = include_str!("styles.flan");
    let bare: Vec<_> = styled.split('\n').map(str::trim_start).collect();
    check(&bare.join("\n"), styled);
}

#[test]
fn puts_one_space_between_forms_and_none_inside_brackets() {
    check(
        "( f\ta  [ 1\"b\"(c)\\(d ] ` ( ~ x ~@ y #_ z ) )  ",
        "(f a [1 \"b\" (c) \\( d] `(~x ~@y #_z))\n",
    );
}

#[test]
fn keeps_one_comma_after_a_form() {
    check("{, :a 1 ,,:b 2\n, :c 3,}", "{:a 1, :b 2,\n :c 3}\n");
}

#[test]
fn does_not_make_a_splice() {
    check("`(~  @name)", "`(~ @name)\n");
}

#[test]
fn keeps_comments_and_the_space_before_them() {
    check("  ;a  b \n(f);c\n(g)    ; d\t\n(;e\n)", ";a  b\n(f) ;c\n(g)    ; d\n( ;e\n )\n");
}

#[test]
fn keeps_two_blank_lines_at_most_and_none_at_the_ends() {
    check("\n\na\n \nb\n\n\n\n\nc\n\n", "a\n\nb\n\n\nc\n");
    check(" \n\n", "");
}

#[test]
fn leaves_strings_alone() {
    check("(f \"a  \n\n\n\n\t; b \\\" \")", "(f \"a  \n\n\n\n\t; b \\\" \")\n");
}

#[test]
fn keeps_a_byte_order_mark_and_crlf() {
    check("\u{feff}(f \"a\r\nb\"\r\n1) ; c\r\n", "\u{feff}(f \"a\r\nb\"\r\n   1) ; c\r\n");
    check("a\nb\r\nc\rd", "a\nb\nc\nd\n");
}

#[test]
fn reports_each_form_that_does_not_read() {
    let errors = format("(a]\n(fine)\n(b 1x)\n").expect_err("it is broken");
    let places: Vec<_> =
        errors.iter().map(|error| (error.position.line(), error.position.column())).collect();
    assert_eq!(places, [(1, 3), (3, 4)]);
}

#[test]
fn a_far_column_does_not_make_the_output_quadratic() {
    let text = format!("(f \"{}\" (g{}))", "x".repeat(100_000), " 1\n".repeat(10_000));
    assert!(format(&text).expect("it reads").len() < 20 * text.len());
}
