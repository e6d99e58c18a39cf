<?php
$settings = <<<'INI'
@SETTINGS@
INI;
foreach (parse_ini_string($settings) + ['session.use_cookies' => '0'] as $name => $value) {
    ini_set($name, $value) !== false or exit("no setting $name\n");
}
session_cache_limiter('');
// Some failures of a session handler show only as a warning.
set_error_handler(function ($level, $message) use (&$failure) {
    $failure = "failed: $message";
});

while ($line = fgets(STDIN)) {
    [$verb, $key, $value] = explode(' ', trim($line));
    $failure = null;
    session_id($key);
    $done = session_start();
    $found = $_SESSION['value'] ?? 'miss';
    if ($verb == 'set') {
        $_SESSION['value'] = $value;
    }
    $done = $done && ($verb == 'delete' ? session_destroy() : session_write_close());
    // Not by echo, after which no session may start.
    fwrite(STDOUT, ($failure ?? (!$done ? 'failed' : ($verb == 'get' ? $found : 'ok'))) . "\n");
}
