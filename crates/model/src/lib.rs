//! The Keelwright cluster file as types that cannot hold an invalid cluster.
