<?php
// @SETTINGS@

while ($line = fgets(STDIN)) {
    [$verb, $key, $value] = explode(' ', trim($line));
    $answer = match ($verb) {
        'get' => $cache->get($key) ?: 'miss',
        'set' => $cache->set($key, $value) ? 'ok' : 'failed',
        'delete' => $cache->delete($key) ? 'ok' : 'failed',
    };
    echo "$answer\n";
}
