//! The one secret that the file holds in the clear, kept where it can be overwritten.
//!
//! The journal and freed pages keep old rows for an unknown time, so a row cannot be erased. The
//! header can. It has two slots: a new key is synced into the spare one before the commit that
//! first uses it, and the old one is zeroed after that commit. Each slot is written twice, against
//! a flipped bit.

use std::io;

use super::checksum::checksum;
use super::medium::Device;

pub(crate) type MasterKey = [u8; 32];

/// The offsets of the copies of each slot, each on a sector of its own.
const PLACES: [[u64; 2]; 2] = [[1536, 2560], [2048, 3072]];
/// A key and its id.
const SLOT_BYTES: usize = 40;

/// The keys in the header.
#[derive(Clone, Copy, Default)]
pub(crate) struct Keyring([Option<MasterKey>; 2]);

/// Names a key, and proves that it was read whole.
pub(crate) fn id_of(key: &MasterKey) -> u64 {
    checksum(1, &[key])
}

impl Keyring {
    pub(super) fn read(device: &Device) -> io::Result<Self> {
        let mut ring = Self::default();
        for (slot, places) in ring.0.iter_mut().zip(PLACES) {
            for place in places {
                let (mut key, mut id) = (MasterKey::default(), [0; 8]);
                device.medium.read(place, &mut key)?;
                device.medium.read(place + key.len() as u64, &mut id)?;
                *slot = slot.or((id_of(&key) == u64::from_le_bytes(id)).then_some(key));
            }
        }
        Ok(ring)
    }

    pub(crate) fn find(&self, id: u64) -> Option<MasterKey> {
        self.0.into_iter().flatten().find(|key| id_of(key) == id)
    }

    /// Its one key, unless it has none or two.
    pub(crate) fn only_key(&self) -> Option<MasterKey> {
        self.0[0].xor(self.0[1])
    }

    /// True if it holds any key but the one with this id.
    pub(crate) fn has_others(&self, id: Option<u64>) -> bool {
        self.0.iter().flatten().any(|key| Some(id_of(key)) != id)
    }

    /// Durably adds a key, and keeps the one with the id `in_force`.
    pub(super) fn add(
        &mut self,
        device: &Device,
        key: MasterKey,
        in_force: Option<u64>,
    ) -> io::Result<()> {
        let spare = usize::from(self.0[0].is_some_and(|first| Some(id_of(&first)) == in_force));
        write_slot(device, spare, &[&key[..], &id_of(&key).to_le_bytes()].concat())?;
        self.0[spare] = Some(key);
        Ok(())
    }

    /// Durably destroys every key but the one with this id.
    pub(super) fn keep_only(&mut self, device: &Device, id: Option<u64>) -> io::Result<()> {
        for (slot, key) in self.0.iter_mut().enumerate() {
            if key.is_some_and(|key| Some(id_of(&key)) != id) {
                write_slot(device, slot, &[0; SLOT_BYTES])?;
                *key = None;
            }
        }
        Ok(())
    }
}

fn write_slot(device: &Device, slot: usize, bytes: &[u8]) -> io::Result<()> {
    PLACES[slot].iter().try_for_each(|place| device.write(*place, bytes))?;
    device.sync()
}
