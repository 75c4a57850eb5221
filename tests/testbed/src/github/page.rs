//! One page of a REST listing, and its `Link` header.

use super::wire::{Reply, Request};

pub(super) struct Page {
    number: usize,
    size: usize,
    shift: isize,
}

impl Page {
    pub fn of(request: &Request, shift: isize) -> Self {
        let number = request.parameter::<u32>("page").unwrap_or(1).max(1) as usize;
        let size = request.parameter("per_page").unwrap_or(30).clamp(1, 100);
        Self { number, size, shift: if number > 1 { shift } else { 0 } }
    }

    pub fn cut<'a, T>(&self, items: &'a [T]) -> impl Iterator<Item = &'a T> {
        let start = ((self.number - 1) * self.size).saturating_add_signed(self.shift);
        items.iter().skip(start).take(self.size)
    }

    pub fn linked(&self, reply: Reply, url: &str, total: usize) -> Reply {
        let Self { number, size, .. } = *self;
        let last = total.div_ceil(size);
        let (before, after) = (number > 1, number < last);
        let url = format!("{url}{}", if url.contains('?') { '&' } else { '?' });
        let links: Vec<_> =
            [("prev", number - 1, before), ("next", number + 1, after), ("last", last, after), ("first", 1, before)]
                .into_iter()
                .filter(|(_, _, exists)| *exists)
                .map(|(rel, page, _)| format!(r#"<{url}per_page={size}&page={page}>; rel="{rel}""#))
                .collect();
        if links.is_empty() { reply } else { reply.header("link", links.join(", ")) }
    }
}
