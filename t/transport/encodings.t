# Content-Encoding: a body is decoded, passed on with its header, or fails its task.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

use Compress::Zlib 'compress';

our $TEXT = 'plain text ' x 10_000;

run_blocks;

__DATA__

=== gzip and deflate are decoded, and no other coded bytes pass for a body
--- backend
'/deflate'  => reply(200, compress($::TEXT), 'Content-Encoding: Deflate'),
'/dripped'  => drip("HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\nContent-Length: " . length(compress 'abc') . "\r\n\r\n" . compress 'abc'),
'/listed'   => reply(200, gzipped($::TEXT), 'Content-Encoding: identity, gzip'),
'/identity' => reply(200, $::TEXT, 'Content-Encoding: identity'),
'/empty'    => reply(200, '', 'Content-Encoding: br'),
'/cut'      => reply(200, substr(compress($::TEXT), 0, -5), 'Content-Encoding: deflate'),
'/more'     => reply(200, compress('a') . 'b', 'Content-Encoding: deflate'),
'/garbled'  => reply(200, 'not deflate', 'Content-Encoding: deflate'),
'/br'       => reply(200, "\x8b\x00", 'Content-Encoding: br'),
'/twice'    => reply(200, gzipped(gzipped('a')), 'Content-Encoding: gzip', 'Content-Encoding: gzip'),
'/bomb'     => reply(200, compress('0' x 5_000_000), 'Content-Encoding: deflate')
--- config
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; }
--- request
GET /?do=deflate,dripped,listed,identity,empty,cut,more,garbled,br,twice,bomb
--- error_code: 502
--- json
results => {
    (map { $_ => { ok => true, body => $::TEXT } } qw(deflate listed identity)),
    dripped => { body => 'abc' },
    empty   => { ok => true },
    (map { $_ => { error => 'protocol' } } qw(cut more garbled twice)),
    br   => { error => 'protocol', message => qr/Content-Encoding "br"/ },
    bomb => { error => 'too_large' },
}



=== each reader of bodies gets them decoded, and a body that nobody reads may have any coding
--- backend
'/deflate' => reply_json(compress('{"id":7}'), 200, 'Content-Encoding: deflate'),
'/br'      => reply(200, "\x8b\x00", 'Content-Encoding: br')
--- config
    location /merge { fanout_task a http://$TEST_NGINX_BACKEND/deflate; fanout_format merge; }
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
    location /off   { fanout_task a http://$TEST_NGINX_BACKEND/br; fanout_report_body off; }
    location /set {
        fanout_task a http://$TEST_NGINX_BACKEND/deflate;
        fanout_set  $id a /id;
        fanout_task b http://$TEST_NGINX_BACKEND/$id after=a;
        fanout_format raw;
    }
--- scenario
matches fetch_json('/merge'), { id => 7 };
matches batch([ item(1, '/deflate'), item(2, '/br') ]),
    [ { body => { id => 7 }, headers => { 'content-encoding' => undef } }, { status => 502 } ];
is fetch('/off')->{status}, 200;
matches fetch_json('/set'), { target => '/7' };



=== what was said of the coded bytes is not said of the decoded ones
--- backend
'*' => reply(200, gzipped('plain'), 'Content-Encoding: gzip', 'ETag: "v1"', 'Accept-Ranges: bytes', 'Content-MD5: x')
--- config
    location /raw  { fanout_task a http://$TEST_NGINX_BACKEND; fanout_format raw; }
    location /kept { fanout_task a http://$TEST_NGINX_BACKEND "header=Accept-Encoding: gzip"; fanout_format raw; }
    location /json { fanout_task a http://$TEST_NGINX_BACKEND; fanout_report_headers etag; }
--- scenario
matches fetch('/raw'), { body => 'plain', headers => { etag => 'W/"v1"', 'accept-ranges' => undef, 'content-md5' => undef, 'content-length' => 5 } };
matches fetch('/kept')->{headers}, { etag => '"v1"', 'accept-ranges' => 'bytes', 'content-encoding' => 'gzip' };
matches fetch_json('/json')->{results}{a}{headers}, { etag => ['W/"v1"'] };



=== a range of an object that is stored gzipped passes as it is
--- backend
'*' => reply(206, 'part', 'Content-Encoding: gzip', 'Content-Range: bytes 2-5/40', 'ETag: "v1"')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND forward; fanout_format raw; }
--- more_headers
Range: bytes=2-5
--- request
GET /
--- error_code: 206
--- response_headers
Content-Encoding: gzip
Content-Range: bytes 2-5/40
ETag: "v1"
--- response_body chomp
part
