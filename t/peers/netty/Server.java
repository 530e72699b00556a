// An HTTP/2 server in the clear, with Netty's own limits. It answers /fast at once, holds /held until
// /release comes, and never answers any other path. Its one argument is its port.

import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.*;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.handler.codec.http2.*;
import java.util.*;

public class Server {
    // One thread runs all channels.
    static final List<Channel> held = new ArrayList<>();

    static void answer(Channel stream) {
        stream.writeAndFlush(new DefaultHttp2HeadersFrame(new DefaultHttp2Headers().status("204"), true));
    }

    @ChannelHandler.Sharable
    static class Requests extends SimpleChannelInboundHandler<Http2HeadersFrame> {
        @Override
        protected void channelRead0(ChannelHandlerContext context, Http2HeadersFrame head) {
            String path = head.headers().path().toString();
            if (path.equals("/held")) {
                held.add(context.channel());
            }
            if (path.equals("/release")) {
                held.forEach(Server::answer);
            }
            if (path.equals("/fast") || path.equals("/release")) {
                answer(context.channel());
            }
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        ChannelInitializer<Channel> http2 = new ChannelInitializer<>() {
            @Override
            protected void initChannel(Channel connection) {
                connection.pipeline().addLast(Http2FrameCodecBuilder.forServer().build());
                connection.pipeline().addLast(new Http2MultiplexHandler(new Requests()));
            }
        };
        new ServerBootstrap()
            .group(new NioEventLoopGroup(1))
            .channel(NioServerSocketChannel.class)
            .childHandler(http2)
            .bind("127.0.0.1", Integer.parseInt(arguments[0]))
            .sync();
    }
}
