//! The public API of each release, item by item. The check is that this compiles against today's crate.
//!
//! A release's module has what that release added, and must never need an edit. Programs that run against a cluster
//! are in `tests/e2e/library.rs`.

#![expect(dead_code, reason = "the functions are compiled, and not called")]

/// Each type has all the traits.
macro_rules! implements {
    ($($($type:ty),+ => [$($bounds:tt)+];)+) => {$(
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    )+};
}

/// The struct has these public fields, of exactly these types.
macro_rules! fields {
    ($($type:ty { $($field:ident: $field_type:ty),+ $(,)? })+) => {$($(
        const _: fn($type) -> $field_type = |mut value| {
            let _: &mut $field_type = &mut value.$field;
            value.$field
        };
    )+)+};
}

/// The enum has these variants without fields.
macro_rules! variants {
    ($($type:ident { $($variant:ident),+ })+) => {$($(
        const _: $type = $type::$variant;
    )+)+};
}

mod v0_1;
mod v0_2;

/// Compiles only for a future that can move between threads, and has this output.
fn yields<T>(_: impl Future<Output = T> + Send) {}
