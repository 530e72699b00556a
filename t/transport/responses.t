# Forms of an HTTP/1 response: what proxy_pass reads, a task reads too.

use lib 't/lib';
use Test::Fanout;

my $length  = "Content-Length: 5\r\n\r\nhello";
my $ok      = "HTTP/1.1 200 OK\r\n";
my $chunked = "${ok}Transfer-Encoding: chunked\r\n\r\n";

# Each of these is a 200 with the body "hello".
our %ACCEPTED = (
    'no-reason'         => "HTTP/1.1 200\r\n$length",
    'empty-reason'      => "HTTP/1.1 200 \r\n$length",
    'odd-reason'        => "HTTP/1.1 200 \xc7a va\t\x01\r\n$length",
    'spaced-status'     => "HTTP/1.1   200   OK\r\n$length",
    'substatus'         => "HTTP/1.1 200.1 OK\r\n$length",
    'version-1.0'       => "HTTP/1.0 200 OK\r\n$length",
    'version-1.2'       => "HTTP/1.2 200 OK\r\n$length",
    'version-2.0'       => "HTTP/2.0 200 OK\r\n$length",
    'bare-lf'           => "HTTP/1.1 200 OK\nX-A: 1\nContent-Length: 5\n\nhello",
    'double-cr'         => "${ok}X-A: 1\r\r\nContent-Length: 5\r\r\n\r\nhello",
    'second-status'     => "$ok$ok$length",
    'no-colon'          => "${ok}X-Flag\r\n$length",
    'empty-value'       => "${ok}X-A:\r\nX-B:   \r\n$length",
    'odd-name'          => "${ok}X_A.b(c)[\xc3\xa9]: 1\r\n$length",
    'odd-value'         => "${ok}X-A: \xff\t\x01\x7f\r\n$length",
    'many-headers'      => $ok . join('', map {"X-$_: 1\r\n"} 1 .. 1000) . $length,
    'long-header'       => "${ok}X-A: " . 'a' x 30_000 . "\r\n$length",
    'padded-length'     => "${ok}content-LENGTH:   0005  \r\n\r\nhello",
    'until-close'       => "$ok\r\nhello",
    'until-close-1.0'   => "HTTP/1.0 200 OK\r\n\r\nhello",
    'chunked-case'      => "${ok}transfer-encoding: Chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
    'chunked-1.0'       => "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
    'chunk-padding'     => "${chunked}00000000000000000002 \r\nhe\r\n3\t\r\nllo\r\n000\r\n\r\n",
    'chunk-extensions'  => "${chunked}2;a=1;b=\"c;d\"\r\nhe\r\n3 ; e\r\nllo\r\n0;last\r\n\r\n",
    'trailers'          => "${chunked}5\r\nhello\r\n0\r\nX-Sum: 1\r\nX-More: 2\r\n\r\n",
    'many-trailers'     => "${chunked}5\r\nhello\r\n0\r\n" . "X-A: 1\r\n" x 200 . "\r\n",
);

our %REFUSED = (
    'two-lengths'       => "${ok}Content-Length: 4\r\n$length",
    'negative-length'   => "${ok}Content-Length: -5\r\n\r\nhello",
    'word-length'       => "${ok}Content-Length: five\r\n\r\nhello",
    'length-and-chunks' => "${ok}Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
    'unknown-coding'    => "${ok}Transfer-Encoding: compress, chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
    'bad-chunk-size'    => "${chunked}zz\r\nhello\r\n0\r\n\r\n",
    'huge-chunk-size'   => "${chunked}fffffffffffffffff\r\nhello",
    'overlong-chunk'    => "${chunked}2\r\nhello\r\n0\r\n\r\n",
    'nul-in-value'      => "${ok}X-A: a\0b\r\n$length",
    'short-status'      => "HTTP/1.1 20 OK\r\n$length",
    'not-http'          => "SSH-2.0-OpenSSH\r\n",
    'upgrade'           => "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
);

our %CUT = (
    'in-status'  => 'HTTP/1.1 20',
    'in-head'    => "${ok}Content-Le",
    'in-body'    => "${ok}Content-Length: 6\r\n\r\nhello",
    'in-chunk'   => "${chunked}6\r\nhello",
    'last-chunk' => "${chunked}5\r\nhello\r\n",
);

add_block_preprocessor(sub {
    shift->set_value(config => <<'END');
    location /       { fanout_task a http://$TEST_NGINX_BACKEND forward; }
    location /proxy/ { proxy_pass http://$TEST_NGINX_BACKEND/; proxy_http_version 1.1; proxy_buffer_size 64k; proxy_buffers 8 64k; }
END
});

sub result { fetch_json(shift)->{results}{a} }

run_blocks;

__DATA__

=== unusual forms, read by proxy_pass and by a task
--- backend
map { ("/$_" => [ raw($::ACCEPTED{$_}), hangup ]) } keys %::ACCEPTED
--- scenario
for my $form (sort keys %::ACCEPTED) {
    my $proxied = client->write("GET /proxy/$form HTTP/1.0\r\n\r\n")->rest;
    like $proxied, qr{\AHTTP/1.1 200.*\r\n\r\nhello\z}s, "proxy_pass: $form";
    matches result("/$form"), { ok => true, status => 200, body => 'hello' }, "a task: $form";
}



=== the same, a byte at a time
--- backend
map { ("/$_" => [ drip($::ACCEPTED{$_}), hangup ]) } grep { length $::ACCEPTED{$_} < 200 } keys %::ACCEPTED
--- scenario
my %client = map { $_ => start "/$_" } grep { length $::ACCEPTED{$_} < 200 } keys %::ACCEPTED;
matches $client{$_}->json->{results}{a}, { ok => true, body => 'hello' }, $_ for sort keys %client;



=== malformed answers are "protocol" at once, and their connection is closed
--- backend
map { ("/$_" => [ raw($::REFUSED{$_}), hang ]) } keys %::REFUSED
--- scenario
my %client = map { $_ => start "/$_" } keys %::REFUSED;
matches $client{$_}->json->{results}{a}, { ok => false, error => 'protocol', body => undef }, $_ for sort keys %client;
backend->wait_for(open => 0);



=== so are answers that are cut off
--- backend
(map { ("/$_" => [ raw($::CUT{$_}), hangup ]) } keys %::CUT),
'/reset' => [ raw("HTTP/1.0 200 OK\r\n\r\nhel"), delay(0.05), reset_connection ]
--- scenario
matches result("/$_"), { ok => false, error => 'protocol', body => undef }, $_ for 'reset', sort keys %::CUT;



=== answers that leave the connection clean for the next task
--- backend
my $interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n";
'/interim'  => [ raw($interim), reply(200, 'hello') ],
'/together' => raw("${interim}HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"),
'/drip'     => drip("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nX-Sum: 1\r\n\r\n"),
'/head'     => raw("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"),
'/chunked'  => raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"),
'/204'      => raw("HTTP/1.1 204 No Content\r\n\r\n"),
'/304'      => raw("HTTP/1.1 304 Not Modified\r\nContent-Length: 99999999\r\n\r\n"),
'/999'      => reply(999, 'hello'),
'/next'     => reply(200, 'next')
--- scenario
for (
    [ '/interim', 200, 'hello' ], [ '/together', 200, 'hello' ], [ '/drip', 200, 'hello' ], [ '/999', 999, 'hello' ],
    [ '/204', 204 ], [ '/304', 304 ],
) {
    my ($path, $status, $body) = @$_;
    matches result($path), { status => $status, body => $body, error => undef }, $path;
    is result('/next')->{body}, 'next';
}
for my $path (qw(/head /chunked)) {
    is fetch("HEAD $path")->{status}, 200, "HEAD $path";
    is result('/next')->{body}, 'next';
}
is backend->stats->{connections}, 1, 'all on one connection';
