//! Files that an option has the compiler write besides its result, such as optimization records.

use serde::{Deserialize, Serialize};

use crate::util::Text;

#[derive(Clone, Serialize, Deserialize)]
pub struct SideOutput {
    pub place: SidePlace,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SidePlace {
    /// As the compiler spelled it.
    Path(Text),
    /// Beside the result, with this in place of the result's extension.
    Suffix(Text),
}
