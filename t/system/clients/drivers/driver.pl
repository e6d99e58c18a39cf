use strict;
use warnings;
use feature 'say';
use Cache::Memcached::Fast;

$| = 1;
# @SETTINGS@

while (<STDIN>) {
    my ($verb, $key, $value) = split;
    if ($verb eq 'get') {
        say $cache->get($key) // 'miss';
    } else {
        my $done = $verb eq 'set' ? $cache->set($key, $value) : $cache->delete($key);
        say $done ? 'ok' : 'failed';
    }
}
