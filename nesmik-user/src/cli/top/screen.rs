//! The terminal, for as long as the view has it.

use std::io::{Read, Write, stdin, stdout};

use anyhow::Result;
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::Print;
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use crossterm::{execute, queue};

use super::{View, text};
use crate::cli::client::Stopper;

/// With Ctrl-C and Ctrl-D.
const QUIT: [u8; 4] = [b'q', b'Q', 3, 4];

pub struct Screen;

impl Screen {
    pub fn open(stopper: Stopper) -> Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(
            stdout(),
            EnterAlternateScreen,
            DisableLineWrap,
            Hide,
            MoveTo(0, 0),
            Print("Looking for MPI jobs; q quits.")
        )?;
        std::thread::spawn(move || {
            stdin().lock().bytes().map_while(Result::ok).find(|key| QUIT.contains(key)).map(|_| stopper.stop())
        });
        Ok(screen)
    }

    pub fn show(&self, view: &View) -> Result<()> {
        let ((width, height), mut frame) = (terminal::size()?, Vec::new());
        for (row, line) in (0..height).zip(text::lines(view, width.into(), height.into())) {
            queue!(frame, MoveTo(0, row), Print(line), Clear(ClearType::UntilNewLine))?;
        }
        queue!(frame, Clear(ClearType::FromCursorDown))?;
        stdout().write_all(&frame)?;
        Ok(stdout().flush()?)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(stdout(), Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
