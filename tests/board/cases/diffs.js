import assert from 'node:assert/strict';

import {
  assertAllIsText,
  boardTest,
  button,
  confirm,
  more,
  open,
  region,
  SHOWN,
  shows,
  TEXT,
} from '../support/board.js';

const file = (page, name) => region(page, 'Diff').locator('details', { has: page.locator('.path', { hasText: name }) });

boardTest('every file can be read behind a lock file of 6 MB, here and in the terminal', async (scene) => {
  const { daemon, page } = scene;
  daemon.write('old.txt', 'a\nb\nc\nd\ne\nf\n');
  daemon.commitAll();
  const lock = "seq -f 'package-%060g' 90000 > Cargo.lock";
  await daemon.review(
    `${lock}; mkdir src; echo 'check(password)' > src/auth.py; mv old.txt 'z*.txt'; echo g >> z*.txt`,
  );
  await open(scene, 'tasks/1');
  await shows(file(page, 'src/auth.py'), '+check(password)');
  await shows(file(page, 'z*.txt').locator('.hunks'), ' f', '+g');
  await file(page, 'Cargo.lock').locator('summary').click();
  await shows(file(page, 'Cargo.lock'), '00001');
  await button(file(page, 'Cargo.lock'), 'Show more').click();
  await shows(file(page, 'Cargo.lock'), '03000');
  assert.match((await daemon.run('diff', '1')).slice(-500), /\+check\(password\)/);
});

boardTest('the returns of a CRLF file are hidden, unless they are what has changed', async (scene) => {
  const { daemon, page } = scene;
  daemon.write('dos', 'kept\r\nold\r\n');
  daemon.write('turned', 'same\r\n');
  daemon.commitAll();
  await daemon.review(String.raw`printf 'kept\r\nnew\r\n' > dos; echo same > turned`);
  await open(scene, 'tasks/1');
  await shows(file(page, 'turned'), String.raw`-same\r`);
  await shows(file(page, 'dos'), '+new');
  assert.doesNotMatch(await file(page, 'dos').textContent(), /\\r/);
});

boardTest('during a rebase the diff lists none of the base’s files', async (scene) => {
  const { daemon, page } = scene;
  daemon.commitAll();
  await daemon.review('echo mine > file');
  daemon.shell('echo theirs > file; touch unrelated; git add .; git commit -qm later');
  daemon.shell('! git -C ../home/worktrees/1 rebase main >/dev/null 2>&1');
  await open(scene, 'tasks/1');
  await shows(region(page, 'Diff'), '1 file changed', '+mine');
});

boardTest('comments on lines outlast a reload, and are sent back together', async (scene) => {
  const { daemon, page } = scene;
  daemon.write('notes', 'kept\nold\n');
  daemon.commitAll();
  await daemon.review(String.raw`printf 'kept\nnew\n' > notes; printf %s "$DOGWATCH_REJECTION" > "$HOME/work/told"`);
  await open(scene, 'tasks/1');
  const text = page.getByRole('textbox', { name: 'Comment' });
  await button(page, 'Comment on line 2').click();
  await text.fill(TEXT);
  await confirm(page, 'Keep');
  await shows(file(page, 'notes'), SHOWN);
  await assertAllIsText(page);
  await button(page, 'Comment on line 1').focus();
  for (const key of ['ArrowDown', 'Enter']) await page.keyboard.press(key);
  await text.fill('Keep this');
  await page.keyboard.press('Control+Enter');
  await shows(region(page, 'Diff'), '2 comments');

  await page.reload();
  await shows(page.locator('header button.primary'), 'Reject');
  await button(page, 'Reject task 1').click();
  await confirm(page, 'Reject');
  await shows(region(page, 'Timeline'), 'Attempt 2');
  await daemon.rest(1);
  for (const part of [`notes:2\n> new\n${TEXT}`, 'notes:2 (removed)\n> old\nKeep this'])
    assert.ok(daemon.read('told').includes(part), part);
  await shows(page.locator('header button.primary'), 'Approve and merge');
});

boardTest(
  'on a phone the buttons stay in reach at the foot of a long diff',
  async (scene) => {
    const { daemon, page } = scene;
    daemon.commitAll();
    await daemon.review('seq 300 > long');
    await open(scene, 'tasks/1');
    await region(page, 'Diff').getByText('+300').last().scrollIntoViewIfNeeded();
    const { y } = await button(page, 'Approve and merge task 1').boundingBox();
    assert.ok((await page.evaluate(() => scrollY)) > 2000 && y > 0 && y < 740, `${y}`);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  },
  { device: { viewport: { width: 360, height: 740 }, hasTouch: true } },
);

boardTest(
  'one huge line is closed at first, and a comment outlasts its line without moving to another',
  async (scene) => {
    const { daemon, page } = scene;
    daemon.commitAll();
    await daemon.review(`printf '%0900000d' 0 > bundle.js; echo "attempt $DOGWATCH_ATTEMPT" > notes`);
    await open(scene, 'tasks/1');
    await button(page, 'Comment on line 1').click();
    await page.getByRole('textbox', { name: 'Comment' }).fill('Why this?');
    await daemon.run('reject', '1', '--reason', 'again', '--retry');
    await daemon.rest(1);
    await shows(file(page, 'notes'), '+attempt 2');
    await confirm(page, 'Keep');
    await shows(region(page, 'Diff'), 'Reject sends 1 comment back:notes:1');
    assert.equal(await page.locator('.comment').count(), 0);
    await more(page, 'Approve and merge', 1);
    await shows(page.getByRole('dialog'), 'drops 1 comment');
  },
);
