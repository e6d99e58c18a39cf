<?php
// Usage: php memcached.php WRITER READER. Exits non-zero on a wrong answer.

function check($got, $wanted)
{
    if ($got !== $wanted) {
        throw new Exception('got ' . json_encode($got) . ', not ' . json_encode($wanted));
    }
}

function connect($address, $binary)
{
    [$host, $port] = explode(':', $address);
    $client = new Memcached();
    $client->setOption(Memcached::OPT_BINARY_PROTOCOL, $binary);
    $client->setOption(Memcached::OPT_TCP_NODELAY, true);
    $client->setOption(Memcached::OPT_POLL_TIMEOUT, 60000);
    $client->addServer($host, (int)$port);
    return $client;
}

foreach ([false, true] as $binary) {
    [$writer, $reader] = [connect($argv[1], $binary), connect($argv[2], $binary)];
    $items = ["php$binary:a" => [1, 'two'], "php$binary:b" => str_repeat('x', 500000)];
    $key = "php$binary:a";
    check($writer->setMulti($items), true);
    check($reader->getMulti([...array_keys($items), 'absent']), $items);
    check($reader->add($key, 'late'), false);
    $token = $reader->get($key, null, Memcached::GET_EXTENDED)['cas'];
    check($writer->cas($token, $key, 40), true);
    check($reader->cas($token, $key, 0), false);
    check($reader->increment($key, 2), 42);
    check($writer->touch($key, 900), true);
    check($writer->delete($key), true);
    check($reader->get($key), false);
    check($reader->getResultCode(), Memcached::RES_NOTFOUND);
    check(array_values($reader->getStats())[0]['version'], '1.6.45');
}
echo "done\n";
