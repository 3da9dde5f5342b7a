//! The overlay against a plain sorted map.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use redb::backends::InMemoryBackend;

use super::*;
use crate::store::checkpoint;
use crate::store::writable::{Writable, replay};

const NAMES: &[&str] = &["first"];
const TABLE: TableId = TableId(0);

type Model = BTreeMap<Key, Vec<u8>>;

/// A run of neighbouring keys, all put or all removed, as a queue does it.
fn writes() -> impl Strategy<Value = Vec<(Key, Option<Vec<u8>>)>> {
    // Some share a block with a hundred others, some with a few, and some have one to themselves.
    let length = prop_oneof![3 => 0..3usize, 2 => 200..300usize, 1 => 2000..2100usize];
    let value =
        prop::option::of((any::<u8>(), length).prop_map(|(byte, length)| vec![byte; length]));
    (0..300u64, 1..90u64, 1..3usize, value, any::<bool>()).prop_map(
        |(first, count, stride, value, downwards)| {
            let mut run: Vec<_> = (first..first + count)
                .step_by(stride)
                .map(|key| (Key::of(key), value.clone()))
                .collect();
            if downwards {
                run.reverse();
            }
            run
        },
    )
}

fn assert_same(overlay: &Overlay, model: &Model, (pivot, limit): (u64, usize)) {
    let pivot = Key::of(pivot);
    assert_eq!(
        overlay.get(TABLE, &pivot).unwrap().as_deref(),
        model.get(&pivot).map(Vec::as_slice)
    );
    let all: Vec<_> = model.iter().map(|(key, value)| (key.clone(), Value::from(value))).collect();
    assert_eq!(overlay.scan(TABLE, &KeyRange::all()).unwrap(), all);

    let range =
        |backwards| KeyRange::all().backwards(backwards).beyond(Some(pivot.clone())).limit(limit);
    let above = all.iter().filter(|(key, _)| *key > pivot).take(limit);
    let below = all.iter().rev().filter(|(key, _)| *key < pivot).take(limit);
    assert!(overlay.scan(TABLE, &range(false)).unwrap().iter().eq(above));
    assert!(overlay.scan(TABLE, &range(true)).unwrap().iter().eq(below));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::with_cases(48) })]

    #[test]
    fn overlay_reads_as_a_map_through_undoing_replay_and_checkpoints_and_its_clones_never_change(
        groups in prop::collection::vec((writes(), writes(), (0..400u64, 0..5usize), prop::bool::weighted(0.3)), 1..16),
    ) {
        let database = redb::Builder::new().create_with_backend(InMemoryBackend::new()).unwrap();
        let checkpointed = |overlay: &Overlay| {
            checkpoint::write(&database, overlay).unwrap();
            Overlay::on(Base::of(&database, NAMES).unwrap())
        };
        let (mut overlay, mut model) = (checkpointed(&Overlay::on(Base::of(&database, NAMES).unwrap())), Model::new());
        for (kept, undone, lookup, then_checkpoint) in groups {
            let (mut earlier, earlier_model) = (overlay.clone(), model.clone());
            let mut tables = Writable::new(overlay, None);
            for (key, value) in kept {
                tables.set(TABLE, key.clone(), value.as_deref()).unwrap();
                match value {
                    Some(value) => model.insert(key, value),
                    None => model.remove(&key),
                };
            }
            let savepoint = tables.savepoint();
            undone.into_iter().try_for_each(|(key, value)| tables.set(TABLE, key, value.as_deref())).unwrap();
            tables.undo_to(savepoint);
            let (written, record) = tables.finish();

            assert_same(&earlier, &earlier_model, lookup);
            replay(&mut earlier, &record).unwrap();
            overlay = if then_checkpoint { checkpointed(&written) } else { written };
            assert_same(&earlier, &model, lookup);
            assert_same(&overlay, &model, lookup);
        }
    }
}

#[test]
fn a_table_added_after_a_checkpoint_starts_empty_and_any_other_missing_table_is_damage() {
    let database = redb::Builder::new().create_with_backend(InMemoryBackend::new()).unwrap();
    let open = |names| Overlay::on(Base::of(&database, names).unwrap());
    let (added, key) = (TableId(1), Key::of(1));
    checkpoint::write(&database, &open(NAMES)).unwrap();
    assert!(matches!(open(&["renamed"]).get(TABLE, &key), Err(StateError::Damaged(_))));

    let mut tables = Writable::new(open(&["first", "added"]), None);
    assert_eq!(tables.overlay().scan(added, &KeyRange::all()), Ok(Vec::new()));
    tables.set(added, key.clone(), Some(b"row")).unwrap();
    checkpoint::write(&database, tables.overlay()).unwrap();

    assert_eq!(*open(&["first", "added"]).get(added, &key).unwrap().unwrap(), *b"row");
}
