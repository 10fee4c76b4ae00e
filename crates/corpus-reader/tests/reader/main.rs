//! The reader's public interface. The tools' own tests cover its messages and every format.

mod documents;
mod rows;
