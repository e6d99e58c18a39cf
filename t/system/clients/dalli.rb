# Usage: ruby dalli.rb WRITER READER. Exits non-zero on a wrong answer.
require 'dalli'

def check(got, wanted)
  raise "got #{got.inspect}, not #{wanted.inspect}" unless got == wanted
end

writer, reader = ARGV.map { |address| Dalli::Client.new(address, socket_timeout: 60) }
items = (1..50).to_h { |number| ["dalli #{number}", { number: number }] }
writer.multi { items.each { |key, value| writer.set(key, value) } }
check writer.get_multi(*items.keys, 'absent'), items
check reader.get_multi(*items.keys, 'absent'), items
check !!reader.add('dalli 1', 'late'), false
reader.cas('dalli 1') { |value| value.merge(seen: true) }
check writer.get('dalli 1'), { number: 1, seen: true }
check writer.incr('dalli:n', 5, 0, 10), 10
check reader.incr('dalli:n', 5, 0, 10), 15
check writer.touch('dalli 2', 900), true
check reader.fetch('dalli:large') { 'x' * 500_000 }, writer.get('dalli:large')
writer.delete('dalli 2')
check reader.get('dalli 2'), nil
check reader.stats.values.first['version'], '1.6.45'
puts 'done'
