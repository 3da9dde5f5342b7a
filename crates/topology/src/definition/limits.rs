//! Every bound on a workflow's files, and on the work that its templates may do.

const MIB: usize = 1 << 20;

/// The size of one file.
pub(crate) const MAX_FILE_BYTES: usize = MIB;
/// The size of a bundle's files together.
pub(crate) const MAX_BUNDLE_BYTES: usize = 8 * MIB;
/// The files in a bundle.
pub(crate) const MAX_FILES: usize = 1_000;
/// The longest chain of files that name each other, the root included.
pub(crate) const MAX_NESTING: usize = 32;
/// The YAML nodes in a bundle, counting an alias as all that it stands for.
pub(crate) const MAX_NODES: usize = 1_000_000;
/// The text in a bundle, counting an alias as all that it stands for.
pub(crate) const MAX_EXPANDED_BYTES: usize = 16 * MIB;
/// How deep lists and mappings may lie within each other, in a file or in an expression's value.
pub(crate) const MAX_DEPTH: usize = 100;
/// The steps in one file.
pub(crate) const MAX_STEPS: usize = 10_000;
/// The inputs of one file.
pub(crate) const MAX_INPUTS: usize = 256;
/// The length of a step's id or an input's name.
pub(crate) const MAX_NAME_BYTES: usize = 100;
/// The longest `timeout` or `stuck_after`.
pub(crate) const MAX_DURATION_DAYS: u64 = 3_650;
/// The errors that one check reports, and as many warnings.
pub(crate) const MAX_PROBLEMS: usize = 100;

/// The text that a template renders.
pub(crate) const MAX_RENDERED_BYTES: usize = MIB;
/// The value of an expression, as JSON. It may be the joined results of a whole map.
pub(crate) const MAX_VALUE_BYTES: usize = 16 * MIB;
/// The work of one evaluation. A unit pays for an instruction, or for 64 bytes of new data.
pub(crate) const MAX_FUEL: u64 = 1_000_000;
/// The names and operators in one expression. The compiler recurses on each.
pub(crate) const MAX_EXPRESSION_TERMS: usize = 256;
/// How deep brackets may lie within each other in an expression.
pub(crate) const MAX_BRACKETS: usize = 10;
/// How deep blocks such as `{% if %}` may lie within each other.
pub(crate) const MAX_BLOCKS: usize = 20;
/// The `elif` branches in one template. The compiler recurses on these too.
pub(crate) const MAX_BRANCHES: usize = 64;
