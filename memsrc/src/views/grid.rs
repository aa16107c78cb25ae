//! Lays columns out in a given width, giving up the least useful ones first.

use unicode_width::UnicodeWidthStr;

use crate::text::shorten;

/// Names are shortened to this before a figure is dropped.
const SHORTEST_NAME: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Left-aligned, and shortened if need be.
    Name,
    /// Left-aligned.
    Text,
    /// Right-aligned.
    Figure,
}

/// How readily a column is dropped, most readily first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Says again what another column does. All such columns go together.
    Redundant,
    Decoration,
    Extra,
    Detail,
    Essential,
}

/// What decides a column's place.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub content: Content,
    pub need: Need,
    /// Of its widest cell, the title included.
    pub width: usize,
}

impl Shape {
    /// `text` at exactly this column's width.
    pub fn pad(self, text: &str) -> String {
        let text = shorten(text, self.width);
        let padding = " ".repeat(self.width.saturating_sub(text.width()));
        match self.content {
            Content::Figure => padding + &text,
            Content::Name | Content::Text => text.into_owned() + &padding,
        }
    }
}

/// The columns that fit, each with its index, and the gap between them.
pub fn fit(shapes: impl IntoIterator<Item = Shape>, room: usize) -> (Vec<(usize, Shape)>, usize) {
    let mut kept: Vec<_> = shapes.into_iter().enumerate().collect();
    let total = |kept: &[(usize, Shape)], gap: usize, names: usize| {
        let width = |shape: &Shape| match shape.content {
            Content::Name => shape.width.min(names),
            _ => shape.width,
        };
        kept.iter().map(|(_, shape)| width(shape) + gap).sum::<usize>().saturating_sub(gap)
    };
    loop {
        let least =
            kept.iter().map(|(_, shape)| shape.need).min().filter(|&need| need != Need::Essential);
        // A decoration is not worth a name's last letters.
        let names = if least <= Some(Need::Decoration) && least.is_some() {
            2 * SHORTEST_NAME
        } else {
            SHORTEST_NAME
        };
        match kept.iter().rposition(|(_, shape)| Some(shape.need) == least) {
            Some(_) if total(&kept, 1, names) <= room => break,
            Some(_) if least == Some(Need::Redundant) => {
                kept.retain(|(_, shape)| shape.need != Need::Redundant);
            }
            Some(index) => drop(kept.remove(index)),
            None => break,
        }
    }
    let gap = if total(&kept, 2, usize::MAX) <= room { 2 } else { 1 };
    let names = (SHORTEST_NAME..room).rev().find(|&names| total(&kept, gap, names) <= room);
    for (_, shape) in kept.iter_mut().filter(|(_, shape)| shape.content == Content::Name) {
        shape.width = shape.width.min(names.unwrap_or(SHORTEST_NAME));
    }
    (kept, gap)
}

/// A column with its cells, the title first.
pub struct Filled {
    pub content: Content,
    pub need: Need,
    pub cells: Vec<String>,
}

impl Filled {
    pub fn new(
        title: &str,
        content: Content,
        need: Need,
        cells: impl Iterator<Item = String>,
    ) -> Self {
        Self { content, need, cells: std::iter::once(title.into()).chain(cells).collect() }
    }

    pub fn shape(&self) -> Shape {
        let width = self.cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        Shape { content: self.content, need: self.need, width }
    }
}

/// The lines of a table, without trailing spaces.
pub fn lines(columns: &[Filled], room: usize) -> Vec<String> {
    let (kept, gap) = fit(columns.iter().map(Filled::shape), room);
    let line = |row: usize| {
        let cells: Vec<_> =
            kept.iter().map(|(index, shape)| shape.pad(&columns[*index].cells[row])).collect();
        cells.join(&" ".repeat(gap)).trim_end().to_owned()
    };
    (0..columns.first().map_or(0, |column| column.cells.len())).map(line).collect()
}
