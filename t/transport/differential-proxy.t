# "raw" and "forward" against proxy_pass: the same responses and requests through both, byte for
# byte. docs/answers.md lists where they are meant to differ.

use lib 't/lib';
use Test::Fanout;

my $PAGE = '<html>' . "caf\xe9 needle " x 100 . '</html>';
my $DATE = 'Mon, 01 Jan 2024 00:00:00 GMT';
my @FILE = ('Content-Type: text/html', 'ETag: "v1"', "Last-Modified: $DATE", 'Accept-Ranges: bytes');

# The status line, the body and the headers.
our %RESPONSES = (
    file      => [ '200 OK', $PAGE, @FILE ],
    spelled   => [ '200 Fine', $PAGE, 'content-type: text/html', 'etag: W/"v1"', 'x-amz-meta-fooBar: 1', 'X-Empty: ', "X-High: \xe9" ],
    untyped   => [ '200 OK', 'text' ],
    empty     => [ '200 OK', '', 'Content-Type: text/html' ],
    chunked   => [ '200 OK', "6\r\nneedle\r\n0\r\n\r\n", @FILE, 'Transfer-Encoding: chunked' ],
    no_reason => [ '200 ', 'text' ],
    charset   => [ '200 OK', $PAGE, 'Content-Type: text/html; charset=koi8-r' ],
    quoted    => [ '200 OK', $PAGE, 'Content-Type: text/html;Charset="utf-8"' ],
    parameter => [ '200 OK', $PAGE, 'Content-Type: text/html; level=1' ],
    cached    => [ '200 OK', $PAGE, @FILE, 'Cache-Control: public', "Expires: $DATE", 'Cache-Control: max-age=5', 'Vary: Cookie' ],
    repeated  => [ '200 OK', $PAGE, @FILE, 'ETag: "v2"', 'Content-Type: text/css', 'Link: <a>', 'Link: <b>', 'Set-Cookie: a=1', 'Set-Cookie: b=2' ],
    hidden    => [ '200 OK', $PAGE, 'Server: origin', "Date: $DATE", 'X-Pad: 1', 'X-Accel-Expires: 5', 'Keep-Alive: timeout=5' ],
    brotli    => [ '200 OK', $PAGE, @FILE, 'Content-Encoding: br' ],
    deflate   => [ '200 OK', $PAGE, @FILE, 'Content-Encoding: deflate' ],
    created   => [ '201 Created', '', 'Location: http://elsewhere.test/7' ],
    nothing   => [ '204 No Content', undef, @FILE ],
    range     => [ '206 Partial Content', 'needle', @FILE, 'Content-Range: bytes 11-16/1213' ],
    gzip_part => [ '206 Partial Content', 'part', @FILE, 'Content-Encoding: gzip', 'Content-Range: bytes 0-3/40' ],
    moved     => [ '302 Found', $PAGE, 'Content-Type: text/html', 'Location: /there', 'Refresh: 0; url=/there' ],
    same      => [ '304 Not Modified', undef, @FILE ],
    challenge => [ '401 Unauthorized', 'who?', 'WWW-Authenticate: Basic realm="a"', 'WWW-Authenticate: Bearer' ],
    denied    => [ '403 Forbidden', $PAGE, @FILE ],
    gone      => [ '404 Not Here', $PAGE, @FILE, 'Cache-Control: max-age=5' ],
    changed   => [ '412 Precondition Failed', '', @FILE ],
    beyond    => [ '416 Range Not Satisfiable', '', 'Content-Range: bytes */1213' ],
    entity    => [ '422 Unprocessable Entity', '{}', 'Content-Type: application/json' ],
    busy      => [ '503 Later', $PAGE, 'Retry-After: 5' ],
    unknown   => [ '599 Odd', 'text' ],
);

sub scripted {
    my ($request) = @_;
    my ($line, $body, @headers) = $RESPONSES{ $request->{headers}{'x-want'} // 'file' }->@*;
    push @headers, 'Content-Length: ' . length $body if defined $body && !grep {/chunked/} @headers;
    return raw(join "\r\n", "HTTP/1.1 $line", @headers, '', $request->{method} eq 'HEAD' ? '' : $body // '');
}

my @REQUESTS = (
    ['GET'], ['HEAD'],
    [ GET => 'Accept-Encoding: gzip' ],
    [ GET => 'Range: bytes=11-16', 'If-Range: "v1"', 'Accept-Encoding: gzip' ],
    [ GET => 'If-None-Match: "v1"', "If-Modified-Since: $DATE" ],
    [ GET => 'If-Match: "v0"' ],
);

# Two servers that differ only in how they pass a request on: in "/", or in "/check" if there is one.
add_block_preprocessor(sub {
    my $block = shift;
    my @ways  = (
        'proxy_pass http://$TEST_NGINX_BACKEND; proxy_http_version 1.1; proxy_redirect off;'
            . ' proxy_set_header Connection ""; proxy_set_header Accept-Encoding "";',
        'fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_format raw;',
    );
    my $both = $block->both // '';
    $both .= 'location / { PASS }' if $both !~ /PASS/;

    $block->set_value(backend => q{'*' => \&scripted});
    $block->set_value(http_config => join '', map {
        "server { listen 127.0.0.1:\$TEST_NGINX_PORT_$_; " . ($both =~ s/PASS/$ways[$_ - 1]/r) . " }\n"
    } 1, 2);
});

# All that each of the two answers, but for the clock and for where chunks are cut.
sub exchange {
    my ($request, %option) = @_;
    return map {
        my $bytes = start($request, %option, port => $ENV{"TEST_NGINX_PORT_$_"}, headers => [ $option{headers}->@*, 'Connection: close' ])->rest;
        my ($head, $body) = split /\r\n\r\n/, $bytes, 2;
        if ($head =~ /^Transfer-Encoding: chunked/m) {
            my $chunks = $body;
            $body = '';
            $body .= substr $chunks, 0, hex $1, '' while $chunks =~ s/^(?:\r\n)?([\da-f]+)\r\n//;
        }
        $head =~ s/^(Date|Expires): (?!Mon, 01 Jan 2024|Tue, 02 Jan 2024).*/$1: now/mgr =~ s/max-age=\d{6,}/max-age=long/r . "\r\n\r\n$body";
    } 1, 2;
}

# EVIDENCE is what the block's configuration does to some response.
sub compare_responses {
    my ($evidence) = @_;
    my $seen;
    for my $name (sort keys %RESPONSES) {
        for (@REQUESTS) {
            my ($method, @headers) = @$_;
            my ($theirs, $ours) = exchange "$method /", headers => [ "X-Want: $name", @headers ];
            is $ours, $theirs, "$name for @$_";
            $seen ||= $theirs =~ $evidence;
        }
    }
    ok $seen, "some answer matches $evidence";
}

run_blocks;

__DATA__

=== with no filter
--- scenario
compare_responses qr/^HTTP\/1.1 422 Unprocessable Entity\r$/m;



=== gzip
--- both
gzip on; gzip_vary on;
--- scenario
compare_responses qr/ETag: W\/"v1".*Content-Encoding: gzip/s;



=== charset, added
--- both
charset utf-8;
--- scenario
compare_responses qr/text\/html; charset=utf-8/;



=== charset, recoded
--- both
charset utf-8; override_charset on; source_charset utf-8;
--- scenario
compare_responses qr/text\/html; charset=utf-8/;



=== expires and add_header
--- both
expires 5m; add_header Cache-Control private; add_header Link "<own>"; add_header Last-Modified "" always;
--- scenario
compare_responses qr/max-age=300/;



=== expires from Last-Modified
--- both
expires modified 1d;
--- scenario
compare_responses qr/^Expires: Tue, 02 Jan 2024/m;



=== sub_filter
--- needs: nginx->built_with('http_sub')
--- both
sub_filter needle thread; sub_filter_once off; sub_filter_last_modified on;
--- scenario
compare_responses qr/thread/;



=== variables
--- both
add_header X-Upstream "$upstream_http_etag|$upstream_http_server|$upstream_http_content_length|$upstream_http_x_accel_expires|$upstream_cookie_b" always;
add_header X-Sent "$sent_http_content_type|$sent_http_location|$sent_http_last_modified|$sent_http_cache_control|$sent_http_link" always;
--- scenario
compare_responses qr/^X-Upstream: \|origin\|1213\|5\|/m;



=== auth_request
--- both
location = /check { internal; PASS }
location / {
    auth_request /check;
    auth_request_set $tag $upstream_http_etag;
    add_header X-Tag $tag always;
    empty_gif;
}
--- scenario
compare_responses qr/^WWW-Authenticate: Basic/m;



=== what the server gets
--- both
location /        { PASS }
rewrite ^/moved(/.*) /new$1;
--- scenario
my @headers = ('SOAPAction: "a"', 'x-lower: 1', 'Cookie: a=1', 'X-Empty: ', 'Cookie: b=2', "X-High: \xe9", 'TE: trailers', 'Range: bytes=1-', 'If-None-Match: "v1"');
my @targets = ('/a%40b/%d0%b0//c?x=%2f&y=100%&z=a+b', "/caf\xc3\xa9/\"<>`?q=\xc3\xa9", '/?', '/moved/a%20b%3f%2541?x=%2f');

for my $target (@targets) {
    for ([ 'GET' ], [ 'DELETE' ], [ POST => '' ], [ PUT => 'small' ], [ PROPFIND => 'x' x 200_000 ]) {
        my ($method, $body) = @$_;
        exchange "$method $target", headers => \@headers, body => $body;

        # Each puts Content-Length in a place of its own.
        my ($theirs, $ours) = map {
            my $head = $_->{head} =~ s/\r\nFanout-Depth: 1//r;
            [ $head =~ s/\r\nContent-Length: (\d+)//r, $_->{headers}{'content-length'}, $_->{body} ]
        } backend->requests->@[ -2, -1 ];
        is_deeply $ours, $theirs, "$method $target";
    }
}
