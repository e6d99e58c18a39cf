<?php
// Usage: php session.php ADDRESS VISITS. Counts visits in one locked session, and prints the last.
ini_set('session.save_handler', 'memcached');
ini_set('session.save_path', $argv[1]);
ini_set('session.use_cookies', '0');
ini_set('memcached.sess_locking', '1');
ini_set('memcached.sess_lock_wait_min', '2');
ini_set('memcached.sess_lock_wait_max', '10');
ini_set('memcached.sess_lock_retries', '10000');

for ($visit = 0; $visit < $argv[2]; $visit++) {
    session_id('shared');
    session_start() or exit(1);
    $count = $_SESSION['count'] = ($_SESSION['count'] ?? 0) + 1;
    session_write_close() or exit(1);
}
echo $count;
