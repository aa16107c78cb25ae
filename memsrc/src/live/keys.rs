//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Mode, Page, Screen, Span};
use crate::profile::Key;

const LONGEST_FILTER: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Continue,
    Quit,
    Suspend,
}

impl Screen {
    pub fn press(&mut self, key: KeyEvent) -> Outcome {
        match (key.modifiers.contains(KeyModifiers::CONTROL), self.mode, key.code) {
            (true, _, KeyCode::Char('c' | '\\'))
            | (false, Mode::Browsing, KeyCode::Char('q' | 'Q')) => return Outcome::Quit,
            (true, _, KeyCode::Char('z')) => return Outcome::Suspend,
            (true, Mode::Filtering, KeyCode::Char('u')) => {
                self.page.filter.clear();
                self.back_to_top();
            }
            (true, ..) => {}
            (_, Mode::Help, _) => self.mode = Mode::Browsing,
            (_, Mode::Filtering, code) => self.edit_filter(code),
            (_, Mode::Browsing, code) => self.browse(code),
        }
        Outcome::Continue
    }

    fn edit_filter(&mut self, code: KeyCode) {
        let filter = &mut self.page.filter;
        match code {
            KeyCode::Char(c) if filter.len() < LONGEST_FILTER => filter.push(c),
            KeyCode::Backspace => drop(filter.pop()),
            KeyCode::Esc => (*filter, self.mode) = (String::new(), Mode::Browsing),
            KeyCode::Enter => self.mode = Mode::Browsing,
            _ => return,
        }
        self.back_to_top();
    }

    fn browse(&mut self, code: KeyCode) {
        let page = self.page_size.cast_signed();
        match code {
            KeyCode::Char('g' | 'G' | 's' | 'S' | '/' | 'w') | KeyCode::Tab | KeyCode::BackTab
                if self.page.of_lines => {}
            KeyCode::Char('f') => self.look_into(Page { by: vec![Key::Symbol], ..Page::default() }),
            KeyCode::Char('m') if self.available.contains(&Key::Mapping) => {
                self.look_into(Page { by: vec![Key::Mapping], ..Page::default() });
            }
            KeyCode::Char('c') => {
                self.look_into(Page { by: vec![Key::Pid], of_lines: true, ..Page::default() });
            }
            KeyCode::Down | KeyCode::Char('j') => self.move_cursor(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_cursor(-1),
            KeyCode::PageDown => self.move_cursor(page),
            KeyCode::PageUp => self.move_cursor(-page),
            KeyCode::End => self.move_cursor(isize::MAX),
            KeyCode::Home => self.back_to_top(),
            KeyCode::Enter | KeyCode::Right => self.open(),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.go_back(),
            KeyCode::Char('g') | KeyCode::Tab => self.regroup(false),
            KeyCode::Char('G') | KeyCode::BackTab => self.regroup(true),
            KeyCode::Char(c @ ('s' | 'S')) => {
                self.sort = cycle(&self.sorts(), self.sort, c == 'S');
                self.back_to_top();
            }
            KeyCode::Char('w') => {
                self.span = if self.span == Span::Last { Span::Whole } else { Span::Last };
                self.report = None;
            }
            KeyCode::Char(' ' | 'p') => {
                self.frozen = self.frozen.is_none().then(|| self.timeline.clone());
                self.report = None;
            }
            KeyCode::Char('/') => self.mode = Mode::Filtering,
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.mode = Mode::Help,
            _ => {}
        }
    }

    fn back_to_top(&mut self) {
        (self.page.chosen, self.page.cursor, self.page.scroll, self.report) = (None, 0, 0, None);
    }

    fn move_cursor(&mut self, rows: isize) {
        if self.page.of_lines {
            self.page.scroll = self.page.scroll.saturating_add_signed(rows);
            return;
        }
        let report = self.take_report();
        self.page.cursor =
            self.page.cursor.saturating_add_signed(rows).min(report.rows.len().saturating_sub(1));
        self.page.chosen = report.rows.get(self.page.cursor).and_then(|row| row.owner.clone());
        self.report = Some(report);
    }

    fn open(&mut self) {
        self.move_cursor(0);
        if let (Some(key), Some(_)) = (self.next_key(), &self.page.chosen) {
            self.trail
                .push(std::mem::replace(&mut self.page, Page { by: vec![key], ..Page::default() }));
            self.report = None;
        }
    }

    /// Opens `page` for the process that is open, or else for the one under the cursor.
    fn look_into(&mut self, page: Page) {
        let is_process =
            |page: &Page| page.chosen.as_ref().is_some_and(|owner| owner.process.is_some());
        self.move_cursor(0);
        if let Some(depth) = self.trail.iter().rposition(is_process) {
            self.trail.truncate(depth + 1);
            self.page = page;
        } else if is_process(&self.page) {
            self.trail.push(std::mem::replace(&mut self.page, page));
        }
        self.report = None;
    }

    fn go_back(&mut self) {
        if !self.page.filter.is_empty() {
            self.page.filter.clear();
        } else if let Some(page) = self.trail.pop() {
            self.page = page;
        }
        self.report = None;
    }

    fn regroup(&mut self, backwards: bool) {
        let key = cycle(&self.groupings(), self.page.by[0], backwards);
        (self.page, self.report) = (Page { by: vec![key], ..Page::default() }, None);
    }
}

/// The item after `current`, or the one before.
fn cycle<T: Copy + PartialEq>(items: &[T], current: T, backwards: bool) -> T {
    let step = if backwards { items.len().saturating_sub(1) } else { 1 };
    items
        .iter()
        .position(|item| *item == current)
        .map_or(current, |index| items[(index + step) % items.len()])
}
