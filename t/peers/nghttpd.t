# HTTP/2 to nghttpd.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

plan skip_all => 'nginx is built without HTTP/2 or SSL' if grep { !nginx->built_with($_) } qw(http_v2 http_ssl);
plan skip_all => 'needs nghttpd' if !installed('nghttpd');

certificate 'ca';
certificate $_, issuer => 'ca', names => 'IP:127.0.0.1' for qw(site client);
$ENV{SSL_CERT_FILE} = sandbox() . '/ca.crt';

# Ends a "listen".
$ENV{TEST_NGINX_WITH_HTTP2} = nginx->at_least('1.25.1') ? '; http2 on' : 'http2';

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(http_config => "fanout_http_version 2; client_max_body_size 0;\n" . ($block->http_config // ''));
});

sub ids { join ',', 1 .. shift }

run_blocks;

__DATA__

=== a certificate that is not trusted, or that the server wants, is a tls error
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_2 ssl $TEST_NGINX_WITH_HTTP2;
        ssl_certificate        $TEST_NGINX_SANDBOX/site.crt;
        ssl_certificate_key    $TEST_NGINX_SANDBOX/site.key;
        ssl_client_certificate $TEST_NGINX_SANDBOX/ca.crt;
        ssl_verify_client on;
        ssl_protocols TLSv1.2 TLSv1.3;
        return 200;
    }
--- config
    location /name { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_2/ ssl_name=other.test; }
    location /none { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_4/site.crt; }
    location /with {
        fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_2/;
        fanout_task b https://127.0.0.1:$TEST_NGINX_PORT_4/site.crt;
        fanout_ssl_certificate     $TEST_NGINX_SANDBOX/client.crt;
        fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/client.key;
    }
--- scenario
my @nghttpd = (qw(nghttpd --verify-client -a 127.0.0.1 -d), sandbox, $TEST_NGINX_PORT_4, map { sandbox . "/site.$_" } qw(key crt));
while_running \@nghttpd, sandbox . '/nghttpd.log', sub {
    wait_until 'nghttpd listens', sub { listens $TEST_NGINX_PORT_4 };
    matches fetch_json($_)->{results}{a}, { error => 'tls' }, $_ for '/name', '/none';
    matches fetch_json('/with'), { succeeded => 2 };
};



=== nghttpd, with padding, trailers and small windows
--- config
    location /get { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_PORT_4/$fanout_item.txt; fanout_format bodies; }
    location /put { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_4/ forward; fanout_format raw; }
    location /metrics { fanout_metrics; }
--- scenario
write_file sandbox . "/$_.txt", "$_ " x (1000 * $_) for 1 .. 100;
my @nghttpd = (qw(nghttpd --no-tls --echo-upload -b 30 -w 12 -W 16 --trailer), 'x-sum: 1', qw(-a 127.0.0.1 -d), sandbox, $TEST_NGINX_PORT_4);
while_running \@nghttpd, sandbox . '/nghttpd.log', sub {
    wait_until 'nghttpd listens', sub { listens $TEST_NGINX_PORT_4 };
    is fetch('/get?ids=' . ids(100))->{body} =~ s/\s*\z//r, '{' . join(',', map { qq("$_":") . "$_ " x (1000 * $_) . '"' } 1 .. 100) . '}';
    my $body = join ',', 1 .. 200_000;
    ok fetch('POST /put', body => $body)->{body} eq $body, 'an upload';
    like fetch('/metrics')->{body}, qr/^fanout_connections_opened_total 1$/m;
};
