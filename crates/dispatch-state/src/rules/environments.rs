//! Storing submitters' environments so that they can be erased.
//!
//! Each is encrypted with a key of its own, and those keys with the [master
//! key](crate::store::keyring). To erase some, the keys of the others are encrypted with a new master
//! key, and the old one is destroyed. What the journal and freed pages still hold is then noise.

use std::hash::{DefaultHasher, Hasher};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tiny_keccak::{Hasher as _, Shake};

use crate::model::schedule::Template;
use crate::rows::{Rows, Sealed};
use crate::schema::{Table, decode, encode};
use crate::store::key::{Key, KeyRange};
use crate::store::keyring::{MasterKey, id_of};
use crate::store::volume::{MASTER_KEY, master_key_id};
use crate::txn::TaskDraft;
use crate::{Environment, Refusal, StateError, Status, Task, Txn};

/// How long the environment of a cancelled or unmerged task is kept.
const GRACE: Duration = Duration::from_secs(7 * 24 * 3600);

/// An environment's key, encrypted with the master key.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WrappedKey {
    nonce: [u8; 12],
    key: [u8; 32],
}

/// Reads the environment with this number, unless it has been erased.
pub(crate) fn read(rows: Rows<'_>, number: u64) -> Result<Option<Environment>, StateError> {
    unseal(rows, number)?.map(|bytes| decode(Table::Environments, &bytes)).transpose()
}

fn unseal(rows: Rows<'_>, number: u64) -> Result<Option<Vec<u8>>, StateError> {
    let Some(wrapped) = rows.get(Table::EnvironmentKeys, &Key::of(number))? else {
        return Ok(None);
    };
    let missing = || Table::Environments.damaged("it, or its key, is missing");
    let key = unwrap_key(wrapped, &master_key(rows)?.ok_or_else(missing)?);
    let mut bytes =
        rows.bytes(Table::Environments, &Key::of(number))?.ok_or_else(missing)?.into_owned();
    // Each key encrypts only this one text, so it needs no nonce.
    cipher(&key, &[0; 12], &mut bytes);
    Ok(Some(bytes))
}

fn master_key(rows: Rows<'_>) -> Result<Option<MasterKey>, StateError> {
    let Some(id) = master_key_id(rows.source)? else { return Ok(None) };
    Ok(rows.keyring.find(id).or(rows.new_master_key.filter(|key| id_of(key) == id).copied()))
}

fn unwrap_key(WrappedKey { nonce, mut key }: WrappedKey, master: &MasterKey) -> [u8; 32] {
    cipher(master, &nonce, &mut key);
    key
}

/// Encrypts or decrypts, with SHAKE256 as the key stream. It does not authenticate: rows have
/// checksums already, and whoever can write the file has its key.
fn cipher(key: &[u8; 32], nonce: &[u8; 12], bytes: &mut [u8]) {
    let (mut shake, mut stream) = (Shake::v256(), vec![0; bytes.len()]);
    shake.update(key);
    shake.update(nonce);
    shake.finalize(&mut stream);
    bytes.iter_mut().zip(stream).for_each(|(byte, mask)| *byte ^= mask);
}

impl Task {
    /// Returns when the task's [`GRACE`] begins, after which its environment may be erased. That is
    /// `u64::MAX` while the task is open or has a live run, and `None` if it needs no grace.
    pub(crate) fn needs_environment_from(&self) -> Option<u64> {
        if !self.status.has_ended() || self.live_run.is_some() {
            return Some(u64::MAX);
        }
        let is_unmerged =
            self.status == Status::Done && self.workspace() == Some(self.id) && !self.landed;
        let ended = self.ended_at.filter(|_| is_unmerged || self.status == Status::Cancelled);
        self.refreshed_at.or(ended).map(|time| time.as_millis())
    }
}

impl Txn<'_> {
    /// Erases each environment that no task or schedule needs. Returns how many are left. Whoever
    /// drives the ledger calls this now and then.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn erase_environments(&mut self) -> Result<usize, StateError> {
        let today = self.settled_date()?.as_millis();
        let all = self.rows().ids(Table::EnvironmentKeys, &KeyRange::all(), u64::from)?;
        let in_force = master_key_id(self.rows().source)?;
        // A crash came before the last key was destroyed. Any commit does that.
        if self.rows().keyring.has_others(in_force) {
            self.write_counters()?;
        }
        // Erase nothing while old tasks or a batch's tasks are missing from the index of needs. Nor
        // if this commit already has a new master key, since it can bring only one.
        if self.is_sealing()?
            || self.rows().has_any(Table::Batches)?
            || self.new_master_key.is_some()
        {
            return Ok(all.len());
        }
        let mut spare = Vec::new();
        for number in &all {
            let latest = KeyRange::under(Key::of(*number)).backwards(true);
            let need = self.rows().first_key(Table::Needs, latest)?;
            let from = need.and_then(|key| Key::from(key.get(8..)?).parts().number());
            if from.is_none_or(|from| from.saturating_add(GRACE.as_millis() as u64) <= today) {
                spare.push(*number);
            }
        }
        if !spare.is_empty() {
            let templates: Vec<Template> =
                self.rows().values(Table::Templates, &KeyRange::all())?;
            spare.retain(|number| templates.iter().all(|it| it.environment != Some(*number)));
        }
        for number in &spare {
            self.remove(Table::Environments, Key::of(*number))?;
            self.remove(Table::EnvironmentKeys, Key::of(*number))?;
        }
        if !spare.is_empty() {
            self.change_master_key()?;
        }
        Ok(all.len() - spare.len())
    }

    /// Stores an environment unless an equal one is there, and returns its number. The number is a
    /// hash that outlasts the environment, so it has a salt that is never stored. Otherwise it
    /// could confirm a guess of the contents.
    pub(crate) fn seal(&mut self, environment: &Environment) -> Result<u64, StateError> {
        let (mut bytes, mut hasher) = (Vec::new(), DefaultHasher::new());
        encode(environment, &mut bytes)?;
        let fresh: [u8; 16] = self.random()?;
        hasher.write(self.shared.salt.get_or_init(|| fresh));
        hasher.write(&bytes);
        let mut number = hasher.finish();
        loop {
            match unseal(self.rows(), number)? {
                Some(stored) if stored == bytes => return Ok(number),
                Some(_) => number = number.wrapping_add(1),
                None => return self.seal_as(number, bytes).map(|()| number),
            }
        }
    }

    pub(crate) fn seal_as(&mut self, number: u64, mut bytes: Vec<u8>) -> Result<(), StateError> {
        let master = master_key(self.rows())?.map_or_else(|| self.change_master_key(), Ok)?;
        let key = self.random()?;
        cipher(&key, &[0; 12], &mut bytes);
        self.put_bytes(Table::Environments, Key::of(number), &bytes)?;
        self.wrap_key(number, key, &master)
    }

    /// Makes sure that a task which is being reopened keeps its environment. It is refused if it
    /// is to run, and that is gone.
    pub(super) fn reclaim_environment(
        &mut self,
        task: &mut TaskDraft,
        to: Status,
    ) -> Result<(), StateError> {
        self.seal_old_environment(task)?;
        let is_kept = |number| self.rows().has(Table::EnvironmentKeys, &Key::of(number));
        if matches!(to, Status::Todo | Status::InProgress)
            && !task.environment.map_or(Ok(true), is_kept)?
        {
            return Err(Refusal::EnvironmentErased(task.id).into());
        }
        Ok(())
    }

    fn change_master_key(&mut self) -> Result<MasterKey, StateError> {
        let (old, new) = (master_key(self.rows())?, self.random()?);
        for key in self.rows().keys(Table::EnvironmentKeys, &KeyRange::all())? {
            let lost = || Table::EnvironmentKeys.damaged("the key in the header is missing");
            let wrapped = self.rows().get(Table::EnvironmentKeys, &key)?.ok_or_else(lost)?;
            self.wrap_key(key.last_number(), unwrap_key(wrapped, &old.ok_or_else(lost)?), &new)?;
        }
        self.new_master_key = Some(new);
        self.put_bytes(Table::Meta, MASTER_KEY.into(), &id_of(&new).to_le_bytes()).map(|()| new)
    }

    fn wrap_key(
        &mut self,
        number: u64,
        mut key: [u8; 32],
        master: &MasterKey,
    ) -> Result<(), StateError> {
        let nonce = self.random()?;
        cipher(master, &nonce, &mut key);
        self.put(Table::EnvironmentKeys, Key::of(number), &WrappedKey { nonce, key })
    }
}
