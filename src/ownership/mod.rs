//! Who owns an object, and so whether bootapply may adopt, release or delete it. No I/O.

pub(crate) mod marks;
pub(crate) mod object;
pub(crate) mod predecessors;
