use std::os::unix::fs::FileExt;

use super::*;

#[derive(Debug)]
struct Plain(std::fs::File);

impl Medium for Plain {
    fn len(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(out, offset)
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.0.write_all_at(data, offset)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn check_room(&self) -> io::Result<()> {
        Ok(())
    }
}

fn holding(bytes: &[u8]) -> Freezable {
    let medium = Freezable::new(Plain(tempfile::tempfile().unwrap()));
    medium.write(0, bytes).unwrap();
    medium
}

fn from(offset: usize, medium: &impl Medium) -> Vec<u8> {
    let mut bytes = vec![0; medium.len().unwrap() as usize - offset];
    medium.read(offset as u64, &mut bytes).unwrap();
    bytes
}

#[test]
fn each_instant_reads_the_same_whatever_is_written_cut_or_added_afterwards() {
    let medium = holding(&(0..20_000).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    let changes: [&dyn Fn() -> io::Result<()>; 5] = [
        &|| medium.write(4090, &[1; 10]),
        &|| medium.write(4000, &[2; 5000]),
        &|| medium.write(19_990, &[3; 9000]),
        &|| medium.set_len(13_000),
        &|| medium.set_len(40_000),
    ];
    let mut instants = Vec::new();
    for change in changes {
        instants.push((medium.freeze().unwrap(), from(0, &medium)));
        change().unwrap();
        for (frozen, bytes) in &instants {
            assert!(from(0, frozen) == *bytes && from(4095, frozen) == bytes[4095..]);
        }
    }
}

#[test]
fn nothing_is_read_of_a_medium_that_another_may_be_writing() {
    let medium = holding(b"ours");
    let frozen = medium.freeze().unwrap();

    medium.release();

    assert!(frozen.read(0, &mut [0; 4]).is_err());
    assert_eq!(medium.freeze().err(), Some(StateError::Closed));
}
