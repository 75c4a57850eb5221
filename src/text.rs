//! Text from outside, made safe for an annotation, a status, an Event, a log or a terminal.

use icu_properties::{
    CodePointMapData, CodePointSetData,
    props::{DefaultIgnorableCodePoint, GeneralCategory, NoncharacterCodePoint},
};

/// The flags of Scotland and other regions are this character, followed by a few tag characters.
const BLACK_FLAG: char = '\u{1f3f4}';
/// A region's code has up to seven characters, and one more tag ends it.
const MAX_FLAG_TAGS: usize = 8;

/// One [`printable`] line of at most `max_bytes`.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    const ELLIPSIS: &str = "...";
    let text = printable(text);
    let text = text.trim();
    if text.len() <= max_bytes {
        return text.into();
    }
    text[..text.floor_char_boundary(max_bytes.saturating_sub(ELLIPSIS.len()))].to_owned() + ELLIPSIS
}

/// Puts a space for each character that YAML forbids, or that moves, reorders or hides text.
/// To leave it out instead would let one name pass for another.
pub fn printable(text: &str) -> String {
    replace_unprintable(text, |_| " ".into())
}

pub fn replace_unprintable(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut tags_left = 0;
    for character in text.chars() {
        let is_in_flag = tags_left > 0 && matches!(character, '\u{e0020}'..='\u{e007f}');
        tags_left = match character {
            BLACK_FLAG => MAX_FLAG_TAGS,
            _ if is_in_flag => tags_left - 1,
            _ => 0,
        };
        if is_in_flag || is_printable(character) {
            shown.push(character);
        } else {
            shown.push_str(&replacement(character));
        }
    }
    shown
}

fn is_printable(character: char) -> bool {
    match character {
        // Persian, Indic scripts and emoji are spelled with the two joiners, and Mongolian with its vowel separator.
        '\u{200c}' | '\u{200d}' | '\u{180e}' => true,
        // These mark text as an annotation, which a display may hide.
        '\u{fff9}'..='\u{fffb}' => false,
        _ => match CodePointMapData::<GeneralCategory>::new().get(character) {
            GeneralCategory::Control | GeneralCategory::LineSeparator | GeneralCategory::ParagraphSeparator => false,
            // A few format characters can be seen, such as the Arabic number sign.
            GeneralCategory::Format => !CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character),
            _ => !CodePointSetData::new::<NoncharacterCodePoint>().contains(character),
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_breaks_yaml_or_misleads_a_reader_becomes_a_space() {
        let controls = "\0\n\u{1b}\u{7f}\u{85}\u{9b}\u{2028}\u{2029}";
        let noncharacters = "\u{fdd0}\u{fdef}\u{fffe}\u{ffff}\u{1fffe}\u{10ffff}";
        let bidirectional = "\u{61c}\u{200e}\u{200f}\u{202a}\u{202b}\u{202c}\u{202d}\u{202e}\u{2066}\u{2069}";
        let invisible = "\u{ad}\u{200b}\u{2060}\u{206f}\u{feff}\u{fff9}\u{fffb}\u{1d173}\u{e0001}\u{e0041}";
        for character in [controls, noncharacters, bidirectional, invisible].concat().chars() {
            assert_eq!(excerpt(&format!("{character}a{character}b"), 100), "a b", "{character:?}");
        }
    }

    #[test]
    fn ordinary_names_stay_as_they_are() {
        let persian = "می\u{200c}خواهم";
        let programmer = "👩🏽\u{200d}💻";
        let scotland = "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        for name in
            [persian, programmer, scotland, "❤\u{fe0f} 1\u{fe0f}\u{20e3}", "\u{600}١٢", "בדיקה", "e\u{301} 构建"]
        {
            assert_eq!(excerpt(name, 100), name);
        }
    }

    #[test]
    fn a_flag_cannot_hide_a_long_text() {
        let flag = |tags| format!("{BLACK_FLAG}{}", "\u{e0061}".repeat(tags));
        assert_eq!(excerpt(&flag(50), 1000), flag(MAX_FLAG_TAGS));
    }

    proptest! {
        #[test]
        fn an_excerpt_is_one_bounded_line_that_a_second_pass_leaves_alone(text in "(?s).{0,40}", max in 3usize..40) {
            let line = excerpt(&text, max);
            prop_assert!(line.len() <= max && !line.contains(char::is_control));
            prop_assert_eq!(excerpt(&line, max), line);
        }
    }
}
