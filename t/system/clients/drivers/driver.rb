require 'dalli'
require 'logger'

$stdout.sync = true
Dalli.logger = Logger.new($stderr)
# @SETTINGS@

$stdin.each_line do |line|
  verb, key, value = line.split
  case verb
  when 'get' then puts cache.get(key) || 'miss'
  when 'set' then puts cache.set(key, value) ? 'ok' : 'failed'
  else puts cache.delete(key) ? 'ok' : 'failed'
  end
rescue Dalli::DalliError => e
  puts "failed: #{e.inspect}"
end
