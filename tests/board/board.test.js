// One process, so that all share one browser.

import './cases/signing-in.js';
import './cases/steering.js';
import './cases/looking.js';
import './cases/staying-live.js';
import './cases/agents.js';
import './cases/schedules.js';
import './cases/text.js';
import './cases/logs.js';
import './cases/review.js';
import './cases/diffs.js';
import './cases/incidents.js';
import './cases/finding.js';
import './cases/speaking.js';
import './cases/adding.js';
