# Usage: perl fast.pl WRITER READER. Exits non-zero on a wrong answer.
use strict;
use warnings;
use Cache::Memcached::Fast;
use Test::More;

my ($writer, $reader) = map {
    Cache::Memcached::Fast->new({servers => [$_], connect_timeout => 60, io_timeout => 60})
} @ARGV;
my %items = map { ("perl$_" => [$_]) } 1 .. 50;
is scalar(grep { $_ } $writer->set_multi(map { [$_, $items{$_}] } keys %items)), 50;
is_deeply $reader->get_multi(keys %items, 'absent'), \%items;
ok !$reader->add('perl1', 'late');
my ($token) = @{$reader->gets('perl1')};
ok $writer->cas('perl1', $token, 4);
ok !$reader->cas('perl1', $token, 5);
ok $reader->append('perl1', 0);
is $writer->incr('perl1', 2), 42;
is $reader->gat(900, 'perl1'), 42;
ok $writer->delete('perl1');
is $reader->get('perl1'), undef;
is_deeply [values %{$reader->server_versions}], ['1.6.45'];
done_testing;
print "done\n";
