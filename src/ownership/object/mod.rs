//! Whose an object is, and so whether bootapply may delete it.

mod custody;
mod footprint;
mod maker;
mod taker;
#[cfg(test)]
mod tests;

pub(crate) use self::custody::{
    Objection, Other, OurManager, creator_to_record, is_controller, objection, other_applier,
};
pub(crate) use self::maker::{CONTROLLER_MANAGER, MakerMarks};
pub(crate) use self::taker::{is_applier, is_person};
