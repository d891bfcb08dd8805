//! Other tools' files as Keelwright cluster files.
