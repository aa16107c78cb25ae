//! Text that others control, made harmless, and text made to fit.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::error::Error;

/// Whether a terminal would obey `c`, or let it reorder or hide what is around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// `text` with those characters spelled out as escapes.
pub fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let spell = |c: char| match c {
        _ if !is_unsafe(c) => c.to_string(),
        '\n' | '\r' | '\t' | '\u{100}'.. => c.escape_default().to_string(),
        _ => format!("\\x{:02x}", u32::from(c)),
    };
    text.chars().map(spell).collect()
}

/// `text` in at most `width` columns. The middle goes, since generated names differ at the end.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let fitting = |chars: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let taken = chars.map_while(|c| {
            room = room.checked_sub(c.width().unwrap_or(0))?;
            Some(c.len_utf8())
        });
        taken.sum()
    };
    let room = width.saturating_sub(1);
    let head = fitting(&mut text.chars(), room - room / 2);
    let tail = fitting(&mut text[head..].chars().rev(), room / 2);
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// `text` broken into lines of at most `width` columns, the later ones indented.
pub fn wrap(text: &str, width: usize, indent: usize) -> String {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(width)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(text, options)
}

/// An error as sentences: its cause, then its remedy.
pub fn explain(error: &Error) -> String {
    let cause = error.cause.trim_end_matches('.');
    let text = error
        .remedy
        .as_ref()
        .map_or_else(|| format!("{cause}."), |remedy| format!("{cause}. {remedy}"));
    text.split('\n').map(harmless).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_are_spelled_out() {
        assert_eq!(harmless("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\x1b[2J\n\x9b\u{202e}é");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_comes_out_safe_and_short(name in "[\\x00-\\xa0\u{2000}-\u{2070}漢字]{0,40}", width in 1..30_usize) {
            let safe = harmless(&name);
            let shown = shorten(&safe, width);
            prop_assert!(!shown.contains(is_unsafe) && shown.width() <= width);
        }
    }
}
