//! Decoders that keep a limited part of their input, and skip the rest unread.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};

/// The first `BYTES` of a string.
pub fn text<'de, const BYTES: usize, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(cut(String::deserialize(deserializer)?, BYTES))
}

pub fn cut(text: String, bytes: usize) -> String {
    if text.len() <= bytes { text } else { text[..text.floor_char_boundary(bytes)].to_owned() }
}

/// The first `COUNT` entries of a list.
pub fn first<'de, const COUNT: usize, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(Matching { count: COUNT, wanted: |_| true, entry: PhantomData })
}

/// Like [`first`], but `null` is read as an empty list.
pub fn first_or_none<'de, const COUNT: usize, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    matching(deserializer, COUNT, |_| true)
}

/// Like [`first`], but only the entries that are `wanted` count.
pub fn matching<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
    count: usize,
    wanted: fn(&T) -> bool,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_option(Matching { count, wanted, entry: PhantomData })
}

struct Matching<T> {
    count: usize,
    wanted: fn(&T) -> bool,
    entry: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Matching<T> {
    type Value = Vec<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_none<E>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<T>, D::Error> {
        deserializer.deserialize_seq(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Vec<T>, A::Error> {
        let mut kept = Vec::new();
        while kept.len() < self.count {
            let Some(entry) = entries.next_element()? else { return Ok(kept) };
            kept.extend(Some(entry).filter(self.wanted));
        }
        while entries.next_element::<IgnoredAny>()?.is_some() {}
        Ok(kept)
    }
}

#[test]
fn what_is_over_the_bound_is_skipped() {
    let json = serde_json::Deserializer::from_str;
    let odd = |text| matching(&mut json(text), 2, |number: &u8| number % 2 == 1).unwrap();
    assert_eq!([odd(r#"[1, 2, 3, 5, "unread"]"#), odd("[2, 7]"), odd("null")], [vec![1, 3], vec![7], vec![]]);
    assert_eq!(text::<4, _>(&mut json(r#""abcøe""#)).unwrap(), "abc");
}
