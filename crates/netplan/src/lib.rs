//! Address plans that never collide and never move.
